-- Returns the next cursor, and the field and the counts of some rows of one month of usage (see account.lua).
--
-- KEYS[1]  the month, or its users
-- ARGV     a cursor of HSCAN, and what the fields have before their day

local page, prefix, rows = call('HSCAN', KEYS[1], text(), 'COUNT', 1000), text(), {}
local fields = page[2]
for i = 1, #fields, 2 do
  local field = string.match(fields[i], '^' .. prefix .. '(%d%d .*)')
  local record = field and unpacked(fields[i + 1], 9)
  if record then rows[#rows + 1] = { field, counts_in(record, 11) } end
end
return { page[1], rows }
