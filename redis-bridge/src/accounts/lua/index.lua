-- Which months have usage, which tenants in each, and how long each month is kept.
--
-- KEYS[1]  the months, by their number
-- KEYS[2]  one month's tenants, in the order of their names
-- KEYS[3]  the months, by the most further months that any bridge has asked to keep each
-- ARGV     'add', the month, a tenant and the months to keep; 'months'; 'keep' and the months to keep, which
--          returns each month with its own; 'list', a bound of ZRANGE BYLEX and a count; or 'remove', the
--          month and tenants

-- What a month is taken to have been written under, by a release that did not say.
local USUALLY_KEPT = 13

local function keep(month, months)
  local kept = tonumber(call('ZSCORE', KEYS[3], month)) or call('ZSCORE', KEYS[1], month) and USUALLY_KEPT or 0
  call('ZADD', KEYS[3], math.max(kept, months), month)
  return math.max(kept, months)
end

local action = text()
if action == 'add' then
  local month = text()
  -- Each of them each time, since Redis may have evicted any.
  call('ZADD', KEYS[2], 0, text())
  keep(month, number())
  call('ZADD', KEYS[1], month, month)
elseif action == 'months' then
  return call('ZRANGE', KEYS[1], 0, -1)
elseif action == 'keep' then
  local months, listed = number(), call('ZRANGE', KEYS[1], 0, -1)
  for i, month in ipairs(listed) do listed[i] = { tonumber(month), keep(month, months) } end
  return listed
elseif action == 'list' then
  return call('ZRANGE', KEYS[2], text(), '+', 'BYLEX', 'LIMIT', 0, text())
elseif action == 'remove' then
  for i = 3, #ARGV do call('ZREM', KEYS[2], ARGV[i]) end
  if call('ZCARD', KEYS[2]) == 0 then
    call('ZREM', KEYS[1], ARGV[2])
    call('ZREM', KEYS[3], ARGV[2])
  end
end
return {}
