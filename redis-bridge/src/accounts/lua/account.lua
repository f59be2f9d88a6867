-- One owner's budgets, holds and usage, format 1. `books.rs` lists each action's arguments in order.
-- An amount is two numbers, its whole part and its trillionths. Times are in ms since 1970.
--
-- KEYS[1]    the profile: a hash of the plan, the latest refusals and the last month with use
-- KEYS[2]    receipts: each worker, by the sequence number of its last settlement
-- KEYS[3]    holds: for each, a record of {period, its end, budget, amount} for each budget
-- KEYS[4]    the same, by when they lapse
-- KEYS[5-7]  the budgets of the day, week and month: a hash of 'begins', 'ends', 'opened' and, for each
--            budget, a record of what is spent and what is held
-- KEYS[8]    for all tenants: a record of the minute and its counts, for each minute of a day
-- KEYS[9]    for all tenants: a record of the hour and a count, for each hour of a day and each reason
-- KEYS[10-]  two for each month of usage. The first has a record of counts under 'DAY ROUTE MODEL', the same
--            after 'shadow ' for routes in shadow mode, and the models that have rows. The second has the parts
--            of those counts that are end users', under 'DAY ROUTE USER\nMODEL', and the users that have rows.

local PROFILE, RECEIPTS, HOLDS, EXPIRIES, TRAFFIC, REASONS = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[8], KEYS[9]
local ONE, LARGEST = 1e12, 2 ^ 52
local SPENT, HELD = 2, 4
local COUNTS, SPEND, SAVED, DETAILS, PLAIN_DETAILS = 9, 7, 9, 8, 4
local RECEIPT_LIFETIME_MS = 24 * 3600 * 1000
local MOST_BUDGETS, MOST_LAPSED, MOST_REFUSALS = 100000, 64, 20
-- Requests that used no tokens may invent names, and must leave room for the models that were used.
local MOST_NAMES, MOST_UNUSED_NAMES = { model = 100, user = 1000 }, { model = 20, user = 800 }
local MOST_USER_ROWS = 50000

local action, now = text(), number()

local function add(record, at, units, trillionths)
  trillionths = record[at + 1] + trillionths
  local carry = math.floor(trillionths / ONE)
  units = math.min(record[at] + units + carry, LARGEST)
  if units < 0 then
    record[at], record[at + 1] = 0, 0
  else
    record[at], record[at + 1] = units, trillionths - carry * ONE
  end
end

-- Budgets

-- Reads a period, and starts its budgets afresh if the last has ended by `at`.
local function next_period(at, may_turn)
  local kind, begins, ends = number(), number(), number()
  local key = KEYS[5 + kind]
  local stored = call('HMGET', key, 'begins', 'ends', 'opened')
  if tonumber(stored[1]) and at < (tonumber(stored[2]) or 0) then
    begins, ends = tonumber(stored[1]), tonumber(stored[2])
    return { kind = kind, key = key, begins = begins, ends = ends, opened = tonumber(stored[3]) or begins }
  end
  if may_turn then
    call('UNLINK', key)
    call('HSET', key, 'begins', whole(begins), 'ends', whole(ends), 'opened', whole(now))
  end
  return { kind = kind, key = may_turn and key, begins = begins, ends = ends, opened = now }
end

-- Past the bound, new values of a `per` share one budget, which is named by the limit alone.
local function balance_of(key, budget)
  local packed = key and call('HGET', key, budget)
  if key and not packed and call('HLEN', key) >= MOST_BUDGETS then
    budget = string.match(budget, '^[^/~]*.')
    packed = call('HGET', key, budget)
  end
  return unpacked(packed, 4) or { FORMAT, 0, 0, 0, 0 }, budget
end

-- Adds a hold's record, times `sign`, to what is SPENT or HELD. An amount of an earlier period does not count.
local function add_to_budgets(record, at, sign)
  for i = 2, #record do
    local kind, ends, budget, units, trillionths = unpack(record[i])
    local key = KEYS[5 + kind]
    if tonumber(call('HGET', key, 'ends')) == ends then
      local balance, field = balance_of(key, budget)
      add(balance, at, sign * units, sign * trillionths)
      call('HSET', key, field, cmsgpack.pack(balance))
    end
  end
end

local function place(hold, record, lapses)
  add_to_budgets(record, HELD, 1)
  call('HSET', HOLDS, hold, cmsgpack.pack(record))
  call('ZADD', EXPIRIES, lapses, hold)
end

local function release(hold)
  add_to_budgets(unpacked(call('HGET', HOLDS, hold), 0) or {}, HELD, -1)
  call('HDEL', HOLDS, hold)
  call('ZREM', EXPIRIES, hold)
end

local function release_lapsed()
  for _, hold in ipairs(call('ZRANGE', EXPIRIES, '-inf', whole(now), 'BYSCORE', 'LIMIT', 0, MOST_LAPSED)) do
    release(hold)
  end
end

-- Reads a list of amounts, in the form of a hold's record. One whose period is over gets the end 0.
local function next_amounts()
  local record = { FORMAT }
  for _ = 1, number() do
    local at = number()
    local period, budget, units, trillionths = next_period(at, true), text(), number(), number()
    record[#record + 1] = { period.kind, at >= period.begins and period.ends or 0, budget, units, trillionths }
  end
  return record
end

-- Returns what is spent, what is held, the period's start, end and opening, and 1 if short, for each budget.
if action == 'hold' or action == 'look' then
  release_lapsed()
  local hold, lapses, balances, record = text(), text(), {}, { FORMAT }
  -- If this has been on its way for long, a renewal may have placed the hold already.
  local is_admitted = action == 'hold' and not call('HGET', HOLDS, hold)
  for i = 1, number() do
    local period = next_period(now, action == 'hold')
    local balance, budget = balance_of(period.key, text())
    local left, cost, is_guess = { number(), number() }, { number(), number() }, text() == '1'
    add(left, 1, -balance[SPENT] - balance[HELD], -balance[SPENT + 1] - balance[HELD + 1])
    local is_short = cost[1] > left[1] or cost[1] == left[1] and cost[2] > left[2]
    if is_short and is_guess and left[1] + left[2] > 0 then cost, is_short = left, false end
    balances[i] = { { unpack(balance, 2) }, period.begins, period.ends, period.opened, is_short and 1 or 0 }
    record[i + 1] = { period.kind, period.ends, budget, cost[1], cost[2] }
    is_admitted = is_admitted and not is_short
  end
  if is_admitted then place(hold, record, lapses) end
  return balances
end

-- Usage

local function no_counts()
  return { FORMAT, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
end

-- The details begin at `at`, and take no room while all are 0.
local function add_counts(record, counts, details, at)
  for i = 2, SPEND - 1 do record[i] = math.min(record[i] + counts[i], LARGEST) end
  add(record, SPEND, counts[SPEND], counts[SPEND + 1])
  add(record, SAVED, counts[SAVED], counts[SAVED + 1])
  if math.max(unpack(details)) > 0 then
    for i = at, at + DETAILS - 1 do record[i] = tonumber(record[i]) or 0 end
    for i = 1, PLAIN_DETAILS do record[at + i - 1] = math.min(record[at + i - 1] + details[i], LARGEST) end
    for i = PLAIN_DETAILS + 1, DETAILS, 2 do add(record, at + i - 1, details[i], details[i + 1]) end
  end
  return cmsgpack.pack(record)
end

local function has_room_for(key, kind, name, counts)
  if name == '' or call('HGET', key, kind .. ' ' .. name) then return true end
  local count, is_used = tonumber(call('HGET', key, kind .. 's')) or 0, counts[3] + counts[5] + counts[6] > 0
  if count >= (is_used and MOST_NAMES or MOST_UNUSED_NAMES)[kind] then return false end
  call('HSET', key, kind .. 's', count + 1, kind .. ' ' .. name, 1)
  return true
end

local function next_counts()
  local counts, details = { FORMAT }, {}
  for i = 2, COUNTS + 1 do counts[i] = number() end
  for i = 1, DETAILS do details[i] = number() end
  return counts, details
end

local function count_user(key, day_and_route, model)
  local user, counts, details = text(), next_counts()
  local field = day_and_route .. user .. '\n' .. model
  local packed = call('HGET', key, field)
  if not packed and not (call('HLEN', key) < MOST_USER_ROWS and has_room_for(key, 'user', user, counts)) then
    field = day_and_route .. '(other)\n' .. model
    packed = call('HGET', key, field)
  end
  call('HSET', key, field, add_counts(unpacked(packed, COUNTS) or no_counts(), counts, details, COUNTS + 2))
end

local function count_row(is_everyone)
  local at, place, day_and_route, model, counts, details = number(), 10 + 2 * number(), text(), text(), next_counts()
  local month = KEYS[place]
  local packed = call('HGET', month, day_and_route .. model)
  if not packed and not has_room_for(month, 'model', model, counts) then
    model = '(other)'
    packed = call('HGET', month, day_and_route .. model)
  end
  call('HSET', month, day_and_route .. model, add_counts(unpacked(packed, COUNTS) or no_counts(), counts, details, COUNTS + 2))
  for _ = 1, number() do count_user(KEYS[place + 1], day_and_route, model) end
  if not is_everyone then return end
  local minute = math.floor(at / 60000)
  local record = unpacked(call('HGET', TRAFFIC, minute % 1440), COUNTS + 1)
  if not record or record[COUNTS + 2] < minute then
    record = no_counts()
    record[COUNTS + 2] = minute
  end
  if record[COUNTS + 2] ~= minute then return end
  call('HSET', TRAFFIC, minute % 1440, add_counts(record, counts, details, COUNTS + 3))
end

local function note_reason(at, route, reason, cause, count)
  local hour = math.floor(at / 3600000)
  local field = table.concat({ hour % 24, route, reason, cause }, ' ')
  local record = unpacked(call('HGET', REASONS, field), 2)
  if not record or record[2] < hour then record = { FORMAT, hour, 0 } end
  record[3] = record[3] + count
  call('HSET', REASONS, field, cmsgpack.pack(record))
end

local function refusals()
  return unpacked(call('HGET', PROFILE, 'refusals'), 0) or { FORMAT }
end

-- The latest comes first. Those of one kind that are less than a minute apart count together.
local function note_refusal(at, route, reason, cause, count)
  local list = refusals()
  for i = 2, #list do
    local earlier = list[i]
    if earlier[2] == route and earlier[3] == reason and earlier[4] == cause and at - earlier[1] < 60000 then
      at, count = math.max(at, earlier[1]), count + table.remove(list, i)[5]
      break
    end
  end
  table.insert(list, 2, { at, route, reason, cause, count })
  list[MOST_REFUSALS + 2] = nil
  call('HSET', PROFILE, 'refusals', cmsgpack.pack(list))
end

-- For each amount of a record: what is spent of its budget, and when its period ends.
local function spent_of(record)
  local spent = {}
  for i = 2, #record do
    local balance = balance_of(KEYS[5 + record[i][1]], record[i][3])
    spent[i - 1] = { { balance[SPENT], balance[SPENT + 1] }, record[i][2] }
  end
  return spent
end

-- Returns 1, or 0 if it has been counted before, and what is spent of each budget that it uses.
if action == 'settle' then
  local worker, sequence, is_everyone, month, plan, lapses = text(), text(), text() == '1', text(), text(), text()
  local uses = next_amounts()
  if tonumber(sequence) <= (tonumber(call('ZSCORE', RECEIPTS, worker)) or 0) then return { 0, spent_of(uses) } end
  call('ZREMRANGEBYSCORE', RECEIPTS, '-inf', whole((now - RECEIPT_LIFETIME_MS) * 1000))
  call('ZADD', RECEIPTS, sequence, worker)
  call('HSET', PROFILE, 'month', month)
  if plan ~= '' then call('HSET', PROFILE, 'plan', plan) end
  for _ = 1, number() do release(text()) end
  -- A call that began in an outage, or has outlasted one, has no hold here yet.
  for _ = 1, number() do
    local hold, record = text(), next_amounts()
    if #record > 1 and not call('HGET', HOLDS, hold) then place(hold, record, lapses) end
    call('ZADD', EXPIRIES, 'XX', lapses, hold)
  end
  add_to_budgets(uses, SPENT, 1)
  for _ = 1, number() do count_row(is_everyone) end
  for _ = 1, number() do count_row(false) end
  local note = is_everyone and note_reason or note_refusal
  for _ = 1, number() do note(number(), text(), text(), text(), number()) end
  return { 1, spent_of(uses) }
end

-- Returns the plan, the refusals, and 1 if anything has been settled.
if action == 'profile' then
  return { call('HGET', PROFILE, 'plan'), { unpack(refusals(), 2) }, call('HGET', PROFILE, 'month') and 1 or 0 }
end

-- Returns the minutes of the last day with their counts, and its reasons with theirs.
if action == 'overview' then
  local minutes, reasons, fields = {}, {}, call('HGETALL', REASONS)
  for _, packed in ipairs(call('HVALS', TRAFFIC)) do
    local record = unpacked(packed, COUNTS + 1)
    if record and record[COUNTS + 2] > now / 60000 - 1440 then
      minutes[#minutes + 1] = { record[COUNTS + 2], counts_in(record, COUNTS + 3) }
    end
  end
  for i = 1, #fields, 2 do
    local record = unpacked(fields[i + 1], 2)
    if record and record[2] > now / 3600000 - 24 then
      reasons[#reasons + 1] = { fields[i], record[3] }
    else
      call('HDEL', REASONS, fields[i])
    end
  end
  return { minutes, reasons }
end

-- Forgets a month, and the whole account if no later month has any use.
if action == 'forget' then
  call('UNLINK', KEYS[10])
  call('UNLINK', KEYS[11])
  if (tonumber(call('HGET', PROFILE, 'month')) or 0) <= number() then
    for i = 1, 9 do call('UNLINK', KEYS[i]) end
  end
  return 1
end
