-- Tenants' settings, and the order in which they changed.
--
-- KEYS[1]  a hash of each tenant's: the format digit 1, and then JSON
-- KEYS[2]  every tenant that has ever had any, by the number of its last change
-- KEYS[3]  a hash of the history's random epoch, its last number, and the bytes of all settings
-- ARGV     'swap', the tenant, the JSON that it has and its new JSON, each of which may be nothing, a random
--          epoch and the most bytes, which returns 'done', 'outdated' or 'full'; 'get' and a tenant; or
--          'since', a number and a count, which returns the epoch, the last number, and {tenant, number,
--          JSON} for each

local VALUES, CHANGES, HEAD = KEYS[1], KEYS[2], KEYS[3]

local function settings_of(tenant)
  return string.match(call('HGET', VALUES, tenant) or '', '^' .. FORMAT .. '(.*)') or ''
end

local action, head = text(), call('HMGET', HEAD, 'epoch', 'last', 'bytes')
local epoch, last, bytes = head[1], tonumber(head[2]) or 0, tonumber(head[3]) or 0
if action == 'get' then return settings_of(text()) end

if action == 'swap' then
  local tenant, earlier, json, new_epoch, most_bytes = text(), text(), text(), text(), number()
  if earlier ~= settings_of(tenant) then return 'outdated' end
  if json == earlier then return 'done' end
  local function size(settings) return settings == '' and 0 or #tenant + #settings + 32 end
  local growth = size(json) - size(earlier)
  if growth > 0 and bytes + growth > most_bytes then return 'full' end
  last = math.max(last, tonumber(call('ZRANGE', CHANGES, -1, -1, 'WITHSCORES')[2]) or 0) + 1
  if json == '' then call('HDEL', VALUES, tenant) else call('HSET', VALUES, tenant, FORMAT .. json) end
  call('ZADD', CHANGES, whole(last), tenant)
  call('HSET', HEAD, 'epoch', epoch or new_epoch, 'last', whole(last), 'bytes', whole(math.max(bytes + growth, 0)))
  return 'done'
end

local listed = call('ZRANGE', CHANGES, '(' .. text(), '+inf', 'BYSCORE', 'LIMIT', 0, text(), 'WITHSCORES')
local changes = {}
for i = 1, #listed, 2 do
  changes[#changes + 1] = { listed[i], tonumber(listed[i + 1]), settings_of(listed[i]) }
end
return { epoch or '0', last, changes }
