-- The budgets of a tenant, its agents and its users. An account's name is its BudgetScope, a colon and its id.
-- An amount is {tokens, billionths of a dollar}. `args.configured` has each scope's limit from the config.
--
-- A limit has `tokens`, `nanos`, `per`, `on_limit`, `warn_at`, and `breaker`: {tokens, nanos, window_ms, cooldown_ms}.
-- An account has:
--   override     the fields of its limit that were set at run time
--   spent        for each BudgetPeriod {tokens, nanos, the period's number}, so that a change of `per` loses nothing
--   reserved     an amount
--   warned       the period and the limit of its last warning
--   recent       {tokens, nanos, until when it counts} for each tenth of the breaker's window
--   closes       when its open breaker closes, in milliseconds
local accounts_key, reservations_key = key(KEY.ACCOUNTS, args.tenant), key(KEY.RESERVATIONS, args.tenant)

-- Long enough for a repeat that a slow link has held up.
local SETTLED_MS = 120000
local LEASE_CHECK_MS = 2000

local function month_of(day)
  -- From 1 March of the year 0, so that a leap day is the last of its year, in cycles of 400 years.
  local cycle, in_cycle = math.floor((day + 719468) / 146097), (day + 719468) % 146097
  local leaps = math.floor(in_cycle / 1460) - math.floor(in_cycle / 36524) + math.floor(in_cycle / 146096)
  local year = math.floor((in_cycle - leaps) / 365)
  local in_year = in_cycle - 365 * year - math.floor(year / 4) + math.floor(year / 100)
  return 12 * (400 * cycle + year) + math.floor((5 * in_year + 2) / 153)
end

local today = math.floor(now_ms() / 86400000)
-- The number of the current period, for each kind of period.
local periods = {
  [BudgetPeriod.HOUR] = math.floor(now_ms() / 3600000),
  [BudgetPeriod.DAY] = today,
  [BudgetPeriod.MONTH] = month_of(today),
  [BudgetPeriod.TOTAL] = 0,
}

local function open_account(name)
  local packed = call("HGET", accounts_key, name)
  local account = packed and cmsgpack.unpack(packed) or {spent = {}, reserved = {0, 0}}
  for per, number in ipairs(periods) do
    if not account.spent[per] or account.spent[per][3] ~= number then account.spent[per] = {0, 0, number} end
  end
  if account.closes and account.closes <= now_ms() then account.closes = nil end
  return setmetatable(account, {__index = {name = name}})
end

local function save_account(account)
  call("HSET", accounts_key, account.name, cmsgpack.pack(account))
end

local function limit_of(account)
  local limit = {}
  for field, value in pairs(args.configured[string.sub(account.name, 1, 1)]) do limit[field] = value end
  for field, value in pairs(account.override or {}) do limit[field] = value end
  return limit
end

local function describe_account(account)
  local limit = limit_of(account)
  return cmsgpack.pack({
    name = account.name,
    override = account.override,
    spent = account.spent[limit.per],
    reserved = account.reserved,
    closes = limit.breaker and account.closes,
  })
end

local function exceeds(limit, tokens, nanos)
  return (limit.tokens and tokens > limit.tokens) or (limit.nanos and nanos > limit.nanos)
end

local function add(amount, tokens, nanos)
  amount[1], amount[2] = math.max(amount[1] + tokens, 0), math.max(amount[2] + nanos, 0)
end

-- Returns whether this opens the breaker.
local function watch_rate(account, breaker, tokens, nanos)
  local slice, recent, sum = math.ceil(breaker.window_ms / 10), {}, {0, 0}
  local expiry = (math.floor(now_ms() / slice) + 11) * slice
  for _, part in ipairs(account.recent or {}) do
    if part[3] > now_ms() then recent[#recent + 1] = part end
  end
  if #recent == 0 or recent[#recent][3] ~= expiry then recent[#recent + 1] = {0, 0, expiry} end
  add(recent[#recent], tokens, nanos)
  for _, part in ipairs(recent) do add(sum, part[1], part[2]) end
  account.recent = recent
  if not exceeds(breaker, sum[1], sum[2]) then return false end
  local was_closed = not account.closes
  account.recent, account.closes = nil, now_ms() + breaker.cooldown_ms
  return was_closed
end

-- Make what a reservation has cost `cost`, whatever it had been charged before, and free what it had set aside.
-- Returns its accounts, and those whose breakers this opened.
local function charge(reservation, cost)
  local before, accounts, tripped = reservation.charged or {0, 0}, {}, {}
  local tokens, nanos = cost[1] - before[1], cost[2] - before[2]
  for i, name in ipairs(reservation.accounts) do
    local account = open_account(name)
    if not reservation.charged then add(account.reserved, -reservation.estimate[1], -reservation.estimate[2]) end
    for _, spent in ipairs(account.spent) do add(spent, tokens, nanos) end
    local breaker = limit_of(account).breaker
    if breaker and watch_rate(account, breaker, tokens, nanos) then
      tripped[#tripped + 1] = describe_account(account)
    end
    accounts[i] = account
  end
  reservation.charged = cost
  return accounts, tripped
end

local function reservation_key(id)
  return key(KEY.RESERVATION, args.tenant, id)
end

local function any_lease_to_check()
  return call("ZCOUNT", reservations_key, "-inf", now_ms()) > 0
end
