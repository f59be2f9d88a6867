-- One live stream. Both keys lapse unless its worker keeps publishing.
--
-- KEYS[1]  the key's current stream: a hash of id, head, and until when a request wants it
-- KEYS[2]  the stream: a hash of first, next, bytes, wanted, and each piece under its number
-- ARGV     as `recording.rs` lists them

--include clock.lua

local CURRENT, STREAM = KEYS[1], KEYS[2]
local action, lifetime = ARGV[1], ARGV[2]
local MOST_READ = 1048576

local function now() return math.floor(clock(CURRENT) / 1000) end
-- The mark lasts as long as a follower bears silence. A shorter one would let a brief fault cancel its call.
local function want(key) redis.pcall('HSET', key, 'wanted', string.format('%.0f', now() + lifetime)) end

-- Returns the id and the head, once the stream may be followed.
if action == 'find' then
  local current = redis.call('HMGET', CURRENT, 'id', 'head')
  if current[1] then want(CURRENT) end
  return current[2] and current
end

if action == 'open' then
  redis.call('HSET', STREAM, 'first', 0, 'next', 0, 'bytes', 0)
  redis.call('PEXPIRE', STREAM, lifetime)
  redis.call('DEL', CURRENT)
  redis.call('HSET', CURRENT, 'id', ARGV[3])
  return redis.call('PEXPIRE', CURRENT, lifetime)
end

local state, number = redis.call('HMGET', STREAM, 'first', 'next', 'bytes', 'wanted'), tonumber(ARGV[3])
local first, count, bytes = tonumber(state[1]), tonumber(state[2]), tonumber(state[3])

-- Returns the pieces from `number` on, or false if they are gone.
if action == 'read' then
  if not first or number < first then return false end
  if ARGV[4] == '1' then want(STREAM) end
  local pieces, size = {}, 0
  while number < count and size < MOST_READ do
    local piece = redis.call('HGET', STREAM, number) or ''
    pieces[#pieces + 1], size, number = piece, size + #piece, number + 1
  end
  return pieces
end

-- Publishes. Returns {1 if the stream is kept, 1 if it is wanted}.
local id, piece, head, is_closed, window, channel, key, name = unpack(ARGV, 4)
local current = redis.call('HMGET', CURRENT, 'id', 'wanted')
local is_current = current[1] == id

-- A stream that lacks a piece must never look whole.
if not first or number > count then
  redis.call('DEL', STREAM)
  if is_current then redis.call('DEL', CURRENT) end
  return { 0, 0 }
end

if piece ~= '' and number == count then
  redis.call('HSET', STREAM, number, piece)
  count, bytes = count + 1, bytes + #piece
  while bytes > tonumber(window) and first < number do
    bytes = bytes - #(redis.call('HGET', STREAM, first) or '')
    redis.call('HDEL', STREAM, first)
    first = first + 1
  end
  redis.call('HSET', STREAM, 'first', first, 'next', count, 'bytes', bytes)
  redis.pcall('PUBLISH', channel, name .. count)
end
redis.call('PEXPIRE', STREAM, lifetime)

-- Whoever joins must still find the start, a moment later.
if is_current and (is_closed == '1' or bytes > window / 2) then
  redis.call('DEL', CURRENT)
elseif is_current then
  redis.call('PEXPIRE', CURRENT, lifetime)
  if head ~= '' then
    redis.call('HSET', CURRENT, 'head', head)
    redis.pcall('PUBLISH', channel, key .. 1)
  end
end

local wanted = math.max(tonumber(state[4]) or 0, is_current and tonumber(current[2]) or 0)
return { 1, wanted > 0 and wanted > now() and 1 or 0 }
