-- Hands out a consumer group's next batch, unless an earlier one is still being delivered:
-- versions must reach the bridge in the order of the stream.
--
-- KEYS[1]  the stream
-- ARGV[1]  the group
-- ARGV[2]  the consumer
-- ARGV[3]  milliseconds after which an unacknowledged message is taken over
-- ARGV[4]  the most messages in a batch
-- ARGV[5]  the most bytes to return of a field
--
-- Returns nil while the earlier batch is out, and otherwise {id, format, purge} for each message.
local stream, group, consumer = KEYS[1], ARGV[1], ARGV[2]
local reclaim_after, count, max_bytes = tonumber(ARGV[3]), ARGV[4], tonumber(ARGV[5])

local function message(id, fields)
  local found = { format = false, purge = false }
  for i = 1, #fields, 2 do
    found[fields[i]] = string.sub(fields[i + 1], 1, max_bytes)
  end
  return { id, found.format, found.purge }
end

local batch = {}
local pending = redis.call('XPENDING', stream, group, '-', '+', count)
for _, held in ipairs(pending) do
  if held[3] < reclaim_after then return false end
end
for _, held in ipairs(pending) do
  -- XCLAIM would silently forget a message that has been trimmed away. It becomes a dead letter.
  local entry = redis.call('XRANGE', stream, held[1], held[1])[1]
  if entry then redis.call('XCLAIM', stream, group, consumer, 0, held[1], 'JUSTID') end
  batch[#batch + 1] = message(held[1], entry and entry[2] or {})
end
if #batch > 0 then return batch end

local read = redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', count, 'STREAMS', stream, '>')
for _, entry in ipairs(read and read[1][2] or {}) do
  batch[#batch + 1] = message(entry[1], entry[2])
end
return batch
