-- Charge what a call cost, in place of its reservation or of what was charged when that lapsed.
-- Uses: accounts
-- Replies: {the accounts that passed their warning level, the accounts whose breakers opened}
local packed = call("GET", reservation_key(args.id))
-- One that is missing may still be on its way, and must then find itself settled.
local reservation = packed and cmsgpack.unpack(packed) or {accounts = {}}
if reservation.reply then return reservation.reply end

local accounts, tripped = charge(reservation, args.cost)
local warned = {}
for _, account in ipairs(accounts) do
  local limit = limit_of(account)
  local spent = account.spent[limit.per]
  local level = table.concat({spent[3], limit.tokens or "", limit.nanos or ""}, " ")
  if account.warned ~= level and exceeds(limit, spent[1] / limit.warn_at, spent[2] / limit.warn_at) then
    account.warned, warned[#warned + 1] = level, describe_account(account)
  end
  save_account(account)
end
call("ZREM", reservations_key, args.id)
call("SET", reservation_key(args.id), cmsgpack.pack({reply = {warned, tripped}}), "PX", SETTLED_MS)
return {warned, tripped}
