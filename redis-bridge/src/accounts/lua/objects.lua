-- Whose each object at a provider is, format 1. An object is the 16 bytes of its id's digest, an owner
-- the 32 hex digits of its tenant's, and a time 15 digits of ms since 1970.
--
-- KEYS[1]  a hash of each object's record: the format digit, its owner, and if it expires its last use
-- KEYS[2]  the owner, last use and object of each record that expires, in that order
-- KEYS[3]  a hash of how many records each owner has: of each kind, by 'e' or 'l' and the owner
-- KEYS[4]  the owners that have records which expire, by the earliest last use
-- ARGV     the action, the time, the owner, how long a record outlives its last use, the most that expire
--          and the most that last; then for 'check' the references and the labels, each joined; for
--          'record' and 'give', each object and its life: 0 expires, 1 lasts, 2 is deleted

local RECORDS, BY_USE, COUNTS, OLDEST = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local EXPIRING, DELETED = 0, 2
local DAY_MS, PAGE = 24 * 3600 * 1000, 512

local action, now, owner = text(), number(), text()
local lifetime, most_expiring, most_lasting = number(), number(), number()

-- Returns the owner, and the last use if it expires.
local function parsed(record)
  local whose, used = string.match(record or '', '^' .. FORMAT .. '(' .. string.rep('%x', 32) .. ')(%d*)$')
  return whose, used ~= '' and used or nil
end

local function is_over(used)
  return used and tonumber(used) + lifetime < now
end

local function count(whose, used, step)
  local field = (used and 'e' or 'l') .. whose
  if call('HINCRBY', COUNTS, field, step) <= 0 then call('HDEL', COUNTS, field) end
end

local function remove(object, whose, used)
  call('HDEL', RECORDS, object)
  if used then call('ZREM', BY_USE, whose .. used .. object) end
  count(whose, used, -1)
end

local function write(object, expires)
  local used = expires and string.format('%015.0f', now) or nil
  call('HSET', RECORDS, object, FORMAT .. owner .. (used or ''))
  count(owner, used, 1)
  if used then
    call('ZADD', BY_USE, 0, owner .. used .. object)
    call('ZADD', OLDEST, 'NX', used, owner)
  end
end

-- Removes what an owner has past its bound, and up to `most` of what has expired.
local function trim(whose, most)
  local excess = (tonumber(call('HGET', COUNTS, 'e' .. whose)) or 0) - most_expiring
  local listed = call('ZRANGE', BY_USE, '[' .. whose, '(' .. whose .. ':', 'BYLEX', 'LIMIT', 0, math.max(excess, most) + 1)
  for i, member in ipairs(listed) do
    local used = string.sub(member, 33, 47)
    if i > math.max(excess, most) or (i > excess and not is_over(used)) then
      return call('ZADD', OLDEST, used, whose)
    end
    remove(string.sub(member, 48), whose, used)
  end
  call('ZREM', OLDEST, whose)
end

-- Each action returns an object that is another's, one that is nobody's, and 1 if no more may last.
local function verdict(foreign, unknown)
  return { foreign or '', unknown or '', (tonumber(call('HGET', COUNTS, 'l' .. owner)) or 0) >= most_lasting and 1 or 0 }
end

if action == 'check' then
  local references, labels, unknown = text(), text(), nil
  local all = references .. labels
  for start = 1, #all, 16 * PAGE do
    local objects = {}
    for at = start, math.min(#all, start + 16 * PAGE - 1), 16 do objects[#objects + 1] = string.sub(all, at, at + 15) end
    for i, record in ipairs(call('HMGET', RECORDS, unpack(objects))) do
      local whose, used = parsed(record)
      if whose and whose ~= owner then return verdict(objects[i]) end
      if not whose or is_over(used) then
        unknown = unknown or (start + 16 * (i - 1) <= #references and objects[i])
      elseif used and tonumber(used) + DAY_MS < now then
        remove(objects[i], owner, used)
        write(objects[i], true)
      end
    end
  end
  return verdict(nil, unknown)
end

-- A call cannot take an object from the tenant that has it. Only the operator can, with 'give'.
local written = 0
while taken < #ARGV do
  local object, life = text(), number()
  local whose, used = parsed(call('HGET', RECORDS, object))
  local is_free = not whose or is_over(used)
  if life == DELETED then
    if whose == owner then remove(object, whose, used) end
  elseif is_free or action == 'give' or (whose == owner and used) then
    if whose then remove(object, whose, used) end
    write(object, life == EXPIRING)
    written = written + 1
  end
end
trim(owner, 0)
-- Whoever writes clears up twice as much after others, so a tenant that has gone leaves nothing for long.
local longest_idle = call('ZRANGE', OLDEST, '-inf', whole(now - lifetime), 'BYSCORE', 'LIMIT', 0, 1)[1]
if longest_idle then trim(longest_idle, 2 * written + 8) end
return verdict()
