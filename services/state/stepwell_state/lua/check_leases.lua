-- Find the reservations whose leases have ended. Each is {id, session, epoch, run}.
-- Uses: records
-- Replies, for each partition: {id, ...}
return across(function(reservations)
  local ended = {}
  for _, reservation in ipairs(reservations) do
    local id, session_id, epoch, run_id = unpack(reservation)
    local session = fetch(KEY.SESSION, args.tenant, session_id)
    if not is_held(session, epoch, run_id) then ended[#ended + 1] = id end
  end
  return ended
end)
