-- The budgets that are nearly spent, format 1.
--
-- KEYS[1]  a record of {digest, when its period ends} for each, by a number that rises with the time
-- ARGV     'add', the time, how many to keep, and each digest and end; or 'since' and a number, which returns
--          the number, digest and end of each later one

local MARKS = KEYS[1]

if text() == 'add' then
  local last = tonumber(call('ZRANGE', MARKS, -1, -1, 'WITHSCORES')[2]) or 0
  local next, most = math.max(last + 1, number() * 1000), number()
  while taken < #ARGV do
    call('ZADD', MARKS, 'NX', whole(next), cmsgpack.pack({ FORMAT, text(), number() }))
    next = next + 1
  end
  for _, oldest in ipairs(call('ZRANGE', MARKS, 0, -most - 1)) do call('ZREM', MARKS, oldest) end
  return 1
end

local found, marks = call('ZRANGE', MARKS, '(' .. text(), '+inf', 'BYSCORE', 'WITHSCORES'), {}
for i = 1, #found, 2 do
  local record = unpacked(found[i], 0)
  if record then marks[#marks + 1] = { tonumber(found[i + 1]), record[2], record[3] } end
end
return marks
