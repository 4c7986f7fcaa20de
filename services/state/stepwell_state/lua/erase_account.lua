-- Delete an account, and take it out of the open reservations, whose settling would bring it back.
-- Uses: accounts
-- Replies: nil
call("HDEL", accounts_key, args.account)
for _, id in ipairs(call("ZRANGE", reservations_key, 0, -1)) do
  local packed = call("GET", reservation_key(id))
  local reservation = packed and cmsgpack.unpack(packed) or {accounts = {}}
  for i, name in ipairs(reservation.accounts) do
    if name == args.account then
      table.remove(reservation.accounts, i)
      call("SET", reservation_key(id), cmsgpack.pack(reservation), "KEEPTTL")
    end
  end
end
return false
