-- Returns one tenant's plan, the sum of one month's counts, and what it has spent of each budget (see account.lua).
--
-- KEYS[1]    the profile
-- KEYS[2-4]  the budgets of the day, week and month
-- KEYS[5]    the month of usage
-- ARGV       the time, and each budget's period and name

local TRILLIONTHS = { 7, 9, 15, 17 }
local now, fields, sum, spent = number(), call('HGETALL', KEYS[5]), counts_in({ FORMAT, 0, 0, 0, 0, 0, 0, 0, 0, 0 }, 11), {}
for i = 1, #fields, 2 do
  local record = string.find(fields[i], '^%d%d ') and unpacked(fields[i + 1], 9)
  for place, count in ipairs(record and counts_in(record, 11) or {}) do sum[place] = sum[place] + count end
  for _, place in ipairs(TRILLIONTHS) do
    if sum[place] >= 1e12 then sum[place - 1], sum[place] = sum[place - 1] + 1, sum[place] - 1e12 end
  end
end
while taken < #ARGV do
  local stored = call('HMGET', KEYS[2 + number()], 'ends', text())
  local balance = now < (tonumber(stored[1]) or 0) and unpacked(stored[2], 4) or { FORMAT, 0, 0 }
  spent[#spent + 1] = { balance[2], balance[3] }
end
return { call('HGET', KEYS[1], 'plan'), sum, spent }
