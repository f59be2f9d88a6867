-- Returns the field and the counts of each row of one month of usage (see account.lua).
--
-- KEYS[1]  the month

local fields, rows = call('HGETALL', KEYS[1]), {}
for i = 1, #fields, 2 do
  local record = string.find(fields[i], '^%d%d ') and unpacked(fields[i + 1], 9)
  if record then rows[#rows + 1] = { fields[i], counts_in(record, 11) } end
end
return rows
