#!lua flags=allow-oom
-- What the scripts of accounts begin with. Money is recorded even when Redis is full.

local FORMAT = 1

-- A script that stopped half way would count its first half again, so a key of the wrong type is replaced.
local function call(command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) ~= 'table' or not reply.err then return reply end
  if not string.find(reply.err, 'WRONGTYPE') then error(reply) end
  redis.call('DEL', key)
  return redis.call(command, key, ...)
end

local function whole(number)
  return string.format('%.0f', number)
end

local taken = 0

local function text()
  taken = taken + 1
  return ARGV[taken]
end

local function number()
  return tonumber(text())
end

-- A record is a MessagePack array that begins with its format. Nil if it is missing or damaged.
local function unpacked(packed, numbers)
  local read, record = pcall(cmsgpack.unpack, packed or '')
  if not read or type(record) ~= 'table' or record[1] ~= FORMAT then return nil end
  for i = 2, numbers + 1 do
    if type(record[i]) ~= 'number' then return nil end
  end
  return record
end

-- A record of usage has nine counts, and from `at` on it may have up to eight details: cached, written and
-- reasoning tokens, failed calls, the estimated spend, and what the prompt cache saved. Returns all seventeen.
local function counts_in(record, at)
  local counts = { unpack(record, 2, 10) }
  for i = 0, 7 do counts[10 + i] = tonumber(record[at + i]) or 0 end
  return counts
end
