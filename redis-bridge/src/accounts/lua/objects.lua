-- Whose each object at a provider is, format 1. An object is the 16 bytes of its id's digest, an owner
-- the 32 hex digits of its tenant's, and a time 15 digits of ms since 1970.
--
-- KEYS[1]  a hash of each object's record: the format digit, its owner, if it expires its last use, and if its
--          backend has a name, a space and that
-- KEYS[2]  the owner, last use and object of each record that expires, in that order
-- KEYS[3]  a hash of how many records each owner has: of each kind, by 'e' or 'l' and the owner.
--          By 'h' and the owner, the names of the backends that have its files, each after a space
-- KEYS[4]  the owners that have records which expire, by the earliest last use
-- ARGV     the action, the time, the owner, how long a record outlives its last use, the most that expire
--          and the most that last; then for 'check' the references and the labels, each joined, and 1 if
--          another's will do; for 'record' and 'give', each object, its life (0 expires, 1 lasts, 2 is
--          deleted), its backend, and 1 if that is the owner's home

local RECORDS, BY_USE, COUNTS, OLDEST = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local EXPIRING, DELETED = 0, 2
local DAY_MS, PAGE, LONGEST_HOMES = 24 * 3600 * 1000, 512, 4096

local action, now, owner = text(), number(), text()
local lifetime, most_expiring, most_lasting = number(), number(), number()

-- Returns the owner, the last use if it expires, and the backend.
local function parsed(record)
  local whose, used, backend = string.match(record or '', '^' .. FORMAT .. '(' .. string.rep('%x', 32) .. ')(%d*) ?(%S*)$')
  return whose, used ~= '' and used or nil, backend
end

local function is_over(used)
  return used and tonumber(used) + lifetime < now
end

local function count(whose, used, step)
  local field = (used and 'e' or 'l') .. whose
  if call('HINCRBY', COUNTS, field, step) > 0 then return end
  call('HDEL', COUNTS, field)
  if not used then call('HDEL', COUNTS, 'h' .. whose) end
end

local function remove(object, whose, used)
  call('HDEL', RECORDS, object)
  if used then call('ZREM', BY_USE, whose .. used .. object) end
  count(whose, used, -1)
end

local function write(object, whose, expires, backend)
  local used = expires and string.format('%015.0f', now) or nil
  call('HSET', RECORDS, object, FORMAT .. whose .. (used or '') .. (backend ~= '' and ' ' .. backend or ''))
  count(whose, used, 1)
  if used then
    call('ZADD', BY_USE, 0, whose .. used .. object)
    call('ZADD', OLDEST, 'NX', used, whose)
  end
end

local function homes()
  return call('HGET', COUNTS, 'h' .. owner) or ''
end

local function add_home(backend)
  local known = homes()
  if #known < LONGEST_HOMES and not string.find(known .. ' ', ' ' .. backend .. ' ', 1, true) then
    call('HSET', COUNTS, 'h' .. owner, known .. ' ' .. backend)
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

-- Each action returns an object that is another's, one that is nobody's, 1 if no more may last, the backends
-- that made what was named, and the owner's homes.
local function verdict(foreign, unknown, made_at)
  local is_full = (tonumber(call('HGET', COUNTS, 'l' .. owner)) or 0) >= most_lasting
  return { foreign or '', unknown or '', is_full and 1 or 0, made_at or {}, homes() }
end

if action == 'check' then
  local references, labels, is_guarded = text(), text(), text() ~= '1'
  local all, made_at, seen, unknown, labelled_at = references .. labels, {}, {}, nil, nil
  for start = 1, #all, 16 * PAGE do
    local objects = {}
    for at = start, math.min(#all, start + 16 * PAGE - 1), 16 do objects[#objects + 1] = string.sub(all, at, at + 15) end
    for i, record in ipairs(call('HMGET', RECORDS, unpack(objects))) do
      local is_reference, whose, used, backend = start + 16 * (i - 1) <= #references, parsed(record)
      if is_guarded and whose and whose ~= owner then return verdict(objects[i]) end
      if not whose or is_over(used) then
        unknown = unknown or (is_reference and objects[i])
      else
        if not is_reference then
          labelled_at = backend
        elseif not seen[backend] then
          seen[backend], made_at[#made_at + 1] = true, backend
        end
        if used and tonumber(used) + DAY_MS < now then
          remove(objects[i], whose, used)
          write(objects[i], whose, true, backend)
        end
      end
    end
  end
  return verdict(nil, unknown, made_at[1] and made_at or { labelled_at })
end

-- A call cannot take an object from the tenant that has it. Only the operator can, with 'give'.
local written = 0
while taken < #ARGV do
  local object, life, backend, is_at_home = text(), number(), text(), text() == '1'
  local whose, used, earlier = parsed(call('HGET', RECORDS, object))
  local is_free = not whose or is_over(used)
  if life == DELETED then
    if whose == owner then remove(object, whose, used) end
  elseif is_free or action == 'give' or (whose == owner and used) then
    if whose then remove(object, whose, used) end
    write(object, owner, life == EXPIRING, backend == '' and earlier or backend)
    if is_at_home and backend ~= '' and life ~= EXPIRING then add_home(backend) end
    written = written + 1
  end
end
trim(owner, 0)
-- Whoever writes clears up twice as much after others, so a tenant that has gone leaves nothing for long.
local longest_idle = call('ZRANGE', OLDEST, '-inf', whole(now - lifetime), 'BYSCORE', 'LIMIT', 0, 1)[1]
if longest_idle then trim(longest_idle, 2 * written + 8) end
return verdict()
