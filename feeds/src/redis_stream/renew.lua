-- Keeps a batch from being taken over, for which one renewed message is enough.
--
-- KEYS[1]  the stream
-- ARGV     the group, the consumer, and the batch's ids
for i = 3, #ARGV do
  -- XCLAIM would silently forget a message that has been trimmed away.
  if redis.call('XRANGE', KEYS[1], ARGV[i], ARGV[i])[1] then
    return redis.call('XCLAIM', KEYS[1], ARGV[1], ARGV[2], 0, ARGV[i], 'JUSTID')
  end
end
return {}
