-- Argument: a file of requests, each after a line with its length. They are sent in turn, and a run of
-- twelve # in one is replaced with a new number each time. Prints one line of JSON. For one thread.

local requests, sent = {}, 0

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  for length in file:lines() do
    local text = file:read(tonumber(length))
    local first, last = text:find(string.rep("#", 12), 1, true)
    requests[#requests + 1] = first and { text:sub(1, first - 1), text:sub(last + 1) } or { text }
  end
end

function request()
  sent = sent + 1
  local before, after = unpack(requests[sent % #requests + 1])
  return after and before .. string.format("%012d", sent) .. after or before
end

function done(summary)
  local errors = summary.errors
  print(string.format(
    '{"served": %d, "refused": %d, "dropped": %d}',
    summary.requests - errors.status, errors.status, errors.connect + errors.read + errors.write
  ))
end
