-- Budgets' warnings, format 1. Times are in ms since 1970.
--
-- KEYS[1]  a hash of each warning's: the format digit 1, and then JSON
-- KEYS[2]  their ids, by when each was raised
-- KEYS[3]  the same, by when each may be forgotten
-- KEYS[4]  those that no webhook has taken, by when each is next sent
-- KEYS[5]  a hash of how often each of those has been sent
-- ARGV     the action and the time, and then what each action below reads

local BODIES, RAISED, EXPIRIES, DUE, TRIES = unpack(KEYS)
local DAY_MS, MOST_KEPT, MOST_AT_ONCE, MOST_LISTED = 24 * 3600 * 1000, 200000, 8, 100

local action, now = text(), number()

local function body_of(id)
  return string.match(call('HGET', BODIES, id) or '', '^' .. FORMAT .. '(.*)')
end

local function settle(id)
  call('ZREM', DUE, id)
  call('HDEL', TRIES, id)
end

local function forget(id)
  settle(id)
  call('HDEL', BODIES, id)
  call('ZREM', RAISED, id)
  call('ZREM', EXPIRIES, id)
end

-- Returns 1 if it is new.
if action == 'raise' then
  local id, body, period_ends = text(), text(), number()
  if body_of(id) then return 0 end
  for _, old in ipairs(call('ZRANGE', EXPIRIES, '-inf', whole(now), 'BYSCORE', 'LIMIT', 0, MOST_AT_ONCE)) do
    if call('HGET', TRIES, old) then call('ZADD', EXPIRIES, whole(now + DAY_MS), old) else forget(old) end
  end
  for _, oldest in ipairs(call('ZRANGE', RAISED, 0, -MOST_KEPT)) do forget(oldest) end
  call('HSET', BODIES, id, FORMAT .. body)
  call('ZADD', RAISED, whole(now), id)
  call('ZADD', EXPIRIES, whole(period_ends + DAY_MS), id)
  call('ZADD', DUE, whole(now), id)
  return 1
end

-- Returns the id, JSON and tries of some that are due, and keeps them from other bridges until the time given.
if action == 'claim' then
  local claimed, lapses = {}, text()
  for _, id in ipairs(call('ZRANGE', DUE, '-inf', whole(now), 'BYSCORE', 'LIMIT', 0, MOST_AT_ONCE)) do
    local body = body_of(id)
    if body then
      call('ZADD', DUE, lapses, id)
      claimed[#claimed + 1] = { id, body, call('HINCRBY', TRIES, id, 1) }
    else
      forget(id)
    end
  end
  return claimed
end

if action == 'taken' then settle(text()) end
if action == 'later' then call('ZADD', DUE, 'XX', text(), text()) end

-- Returns when the latest were raised, their JSON, and 1 for each that a webhook has refused so far.
if action == 'list' then
  local found, latest = call('ZRANGE', RAISED, 0, MOST_LISTED - 1, 'REV', 'WITHSCORES'), {}
  for i = 1, #found, 2 do
    local body = body_of(found[i])
    if body then latest[#latest + 1] = { tonumber(found[i + 1]), body, call('HGET', TRIES, found[i]) and 1 or 0 } end
  end
  return latest
end
return {}
