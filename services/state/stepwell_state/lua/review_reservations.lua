-- End the reservations whose leases are known to have ended, and take those whose leases are due for a check.
-- Uses: accounts
-- Replies: {{id, session, epoch, run}, ...}

-- A scheduler that was only frozen or cut off has this long to report what its call really cost.
local LAPSED_MS = 86400000

for _, id in ipairs(args.lapsed) do
  if call("ZREM", reservations_key, id) == 1 then
    local reservation = cmsgpack.unpack(call("GET", reservation_key(id)))
    local accounts = charge(reservation, reservation.request)
    for _, account in ipairs(accounts) do save_account(account) end
    call("SET", reservation_key(id), cmsgpack.pack(reservation), "PX", LAPSED_MS)
  end
end

local due = {}
for i, id in ipairs(call("ZRANGE", reservations_key, "-inf", now_ms(), "BYSCORE", "LIMIT", 0, args.count)) do
  call("ZADD", reservations_key, now_ms() + LEASE_CHECK_MS, id)
  due[i] = {id, unpack(cmsgpack.unpack(call("GET", reservation_key(id))).lease)}
end
return due
