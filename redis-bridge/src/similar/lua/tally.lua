#!lua flags=allow-oom
-- Counts a candidate, or the check of one, in the tally of a tenant's route. It may run in a full
-- Redis, or mismatches would go uncounted while hits were still served.
--
-- KEYS[1]  the tally: a hash of `LEVEL:seen`, `LEVEL:checked` and `LEVEL:wrong`, and `age`
-- ARGV[1]  its lifetime in ms
-- ARGV[2]  the level
-- ARGV[3]  'seen', 'right' or 'wrong'
-- ARGV[4]  the count of candidates after which all counts are halved
--
-- Returns the hash.

local tally, level, event = KEYS[1], ARGV[2], ARGV[3]

-- Damaged counts prove nothing, so the rule starts closed again.
local function add(field)
  local sum = tonumber(redis.pcall('HINCRBYFLOAT', tally, field, 1))
  if not sum then redis.call('DEL', tally) end
  return sum or 0
end

if event ~= 'seen' then
  add(level .. ':checked')
  if event == 'wrong' then add(level .. ':wrong') end
else
  add(level .. ':seen')
  if add('age') >= tonumber(ARGV[4]) then
    local counts = redis.call('HGETALL', tally)
    for i = 1, #counts, 2 do
      redis.call('HSET', tally, counts[i], (tonumber(counts[i + 1]) or 0) / 2)
    end
  end
end
redis.call('PEXPIRE', tally, ARGV[1])
return redis.call('HGETALL', tally)
