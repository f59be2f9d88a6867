-- What the backends have done in the last 24 hours, format 1. These are statistics, and expire.
--
-- KEYS[1]  a hash of MessagePack arrays that begin with the format: by 'HOUR NAME' that backend's counts in
--          that hour since 1970, and by 'rests NAME' until when it rests, in ms since 1970
-- ARGV     the time; then to add news, for each backend its name, its seven counts, and for how long it rests

local KEY, FORMAT, COUNTS, HOUR_MS = KEYS[1], 1, 7, 3600 * 1000
local now = tonumber(ARGV[1])
local hour = math.floor(now / HOUR_MS)

local function unpacked(packed)
  local read, record = pcall(cmsgpack.unpack, packed or '')
  return read and type(record) == 'table' and record[1] == FORMAT and record or { FORMAT }
end

-- Returns each name with its counts in one hour, and the names of those that rest.
local function read_and_trim()
  local fields, hours, resting = redis.call('HGETALL', KEY), {}, {}
  for i = 1, #fields, 2 do
    local kind, name = string.match(fields[i], '^(%w+) (.*)$')
    local record = unpacked(fields[i + 1])
    if kind == 'rests' and (record[2] or 0) > now then
      resting[#resting + 1] = name
    elseif (tonumber(kind) or 0) > hour - 24 and #record > COUNTS then
      hours[#hours + 1] = { name, { unpack(record, 2, COUNTS + 1) } }
    else
      redis.call('HDEL', KEY, fields[i])
    end
  end
  return { hours, resting }
end

if #ARGV == 1 then return read_and_trim() end

local begins_hour = false
for at = 2, #ARGV, COUNTS + 2 do
  local field, rests_for = hour .. ' ' .. ARGV[at], tonumber(ARGV[at + COUNTS + 1])
  local record = unpacked(redis.call('HGET', KEY, field))
  begins_hour = begins_hour or #record == 1
  for i = 1, COUNTS do record[i + 1] = math.min((record[i + 1] or 0) + ARGV[at + i], 2 ^ 52) end
  -- The last two are an amount's whole part and its trillionths.
  record[COUNTS], record[COUNTS + 1] = record[COUNTS] + math.floor(record[COUNTS + 1] / 1e12), record[COUNTS + 1] % 1e12
  redis.call('HSET', KEY, field, cmsgpack.pack(record))
  if rests_for > 0 then redis.call('HSET', KEY, 'rests ' .. ARGV[at], cmsgpack.pack({ FORMAT, now + rests_for })) end
end
if begins_hour then read_and_trim() end
redis.call('PEXPIRE', KEY, 24 * HOUR_MS)
return { {}, {} }
