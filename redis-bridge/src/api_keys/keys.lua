-- Issued API keys, format 1, and the order in which they changed. A key's id is its digest, in hex.
--
-- KEYS[1]  a hash of a record of {when it was made, when it expires or 0, tenant, name} for each id
-- KEYS[2]  each tenant's name, a line end and an id, in that order
-- KEYS[3]  the ids, revoked ones too, by the number of their last change
-- KEYS[4]  the revoked ones
-- KEYS[5]  a hash of the history's random epoch and its last number
-- ARGV     the action, and then what each action below reads

local RECORDS, BY_TENANT, CHANGES, REVOKED, HEAD = unpack(KEYS)
local MOST_REVOKED, LATEST = 10000, 100

local action, head = text(), call('HMGET', HEAD, 'epoch', 'last')

local function record_of(id)
  return unpacked(call('HGET', RECORDS, id), 2)
end

local function note_change(id, new_epoch)
  local last = math.max(tonumber(head[2]) or 0, tonumber(call('ZRANGE', CHANGES, -1, -1, 'WITHSCORES')[2]) or 0) + 1
  call('ZADD', CHANGES, whole(last), id)
  call('HSET', HEAD, 'epoch', head[1] or new_epoch, 'last', whole(last))
end

-- Returns 'done', or which bound is reached: 'tenant' or 'all'.
if action == 'add' then
  local tenant, id, new_epoch, most_for_tenant, most = text(), text(), text(), number(), number()
  if call('ZLEXCOUNT', BY_TENANT, '[' .. tenant .. '\n', '(' .. tenant .. '\v') >= most_for_tenant then return 'tenant' end
  if call('HLEN', RECORDS) >= most then return 'all' end
  call('HSET', RECORDS, id, cmsgpack.pack({ FORMAT, number(), number(), tenant, text() }))
  call('ZADD', BY_TENANT, 0, tenant .. '\n' .. id)
  note_change(id, new_epoch)
  return 'done'
end

-- Returns 1, or 0 if the tenant has no such key.
if action == 'revoke' then
  local tenant, id, new_epoch = text(), text(), text()
  if (record_of(id) or {})[4] ~= tenant then return 0 end
  call('HDEL', RECORDS, id)
  call('ZREM', BY_TENANT, tenant .. '\n' .. id)
  call('ZADD', REVOKED, 0, id)
  note_change(id, new_epoch)
  -- In a new epoch every worker reads all keys afresh, and so needs no word of any but the latest.
  if call('ZCARD', REVOKED) >= MOST_REVOKED then
    local oldest_kept = tonumber(call('ZRANGE', CHANGES, -LATEST, -LATEST, 'WITHSCORES')[2]) or 0
    for _, revoked in ipairs(call('ZRANGE', REVOKED, 0, -1)) do
      if (tonumber(call('ZSCORE', CHANGES, revoked)) or -1) < oldest_kept then
        call('ZREM', CHANGES, revoked)
        call('ZREM', REVOKED, revoked)
      end
    end
    call('HSET', HEAD, 'epoch', new_epoch)
  end
  return 1
end

-- Returns the id, making, expiry and name of each of a tenant's keys.
if action == 'list' then
  local tenant, keys = text(), {}
  for _, member in ipairs(call('ZRANGE', BY_TENANT, '[' .. tenant .. '\n', '(' .. tenant .. '\v', 'BYLEX')) do
    local id = string.sub(member, #tenant + 2)
    local record = record_of(id)
    if record then keys[#keys + 1] = { id, record[2], record[3], record[5] } end
  end
  return keys
end

-- Returns the epoch, the last number, and the number, id, expiry and tenant of each change after the number given.
-- A full page comes with the ids that were revoked lately, which must not wait for the pages between.
local after, page, changes, lately = text(), number(), {}, {}
local listed = call('ZRANGE', CHANGES, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, page, 'WITHSCORES')
for i = 1, #listed, 2 do
  local record = record_of(listed[i]) or { FORMAT, 0, 0, '' }
  changes[#changes + 1] = { tonumber(listed[i + 1]), listed[i], record[3], record[4] }
end
for _, id in ipairs(#changes == page and call('ZRANGE', CHANGES, -LATEST, -1) or {}) do
  if call('ZSCORE', REVOKED, id) then lately[#lately + 1] = id end
end
return { head[1] or '0', tonumber(head[2]) or 0, changes, lately }
