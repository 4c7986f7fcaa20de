-- Set an estimate aside in each of the named accounts that has a limit or a breaker, or in none.
-- Uses: accounts
-- Replies: {reserved | unlimited | crowded | spent | unpriced, the account that refused, whether to check leases}
local function reply(verdict, account)
  return {verdict, account and describe_account(account) or false, any_lease_to_check()}
end

if call("EXISTS", reservation_key(args.id)) == 1 then return reply("reserved") end

local reservation, metered, crowded = args.reservation, {}, nil
local tokens, nanos = unpack(reservation.estimate)
for _, name in ipairs(args.accounts) do
  local account = open_account(name)
  local limit = limit_of(account)
  local spent, reserved = account.spent[limit.per], account.reserved
  if args.unpriced and (limit.nanos or (limit.breaker and limit.breaker.nanos)) then
    return reply("unpriced", account)
  end
  if exceeds(limit, spent[1] + tokens, spent[2] + nanos) then return reply("spent", account) end
  if exceeds(limit, spent[1] + reserved[1] + tokens, spent[2] + reserved[2] + nanos) then crowded = account end
  if limit.tokens or limit.nanos or limit.breaker then metered[#metered + 1] = account end
end
if crowded then return reply("crowded", crowded) end
if #metered == 0 then return reply("unlimited") end

reservation.accounts = {}
for i, account in ipairs(metered) do
  add(account.reserved, tokens, nanos)
  save_account(account)
  reservation.accounts[i] = account.name
end
call("SET", reservation_key(args.id), cmsgpack.pack(reservation))
call("ZADD", reservations_key, now_ms() + LEASE_CHECK_MS, args.id)
return reply("reserved")
