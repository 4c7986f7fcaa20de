-- Extend the leases whose epochs hold. Each is {tenant, session, epoch, run}.
-- Uses: records, sessions
-- Replies, for each partition and lease: lost | the run's pending StopKind, or 0
local function renew(tenant, session_id, epoch, run_id)
  local session, run = fetch(KEY.SESSION, tenant, session_id), fetch(KEY.RUN, tenant, run_id)
  -- A heartbeat can cross the commit that released its lease.
  if run and run.released and run.released[1] == epoch then return StopKind.UNSPECIFIED end
  if not is_held(session, epoch, run_id) then return "lost" end
  if not run then return StopKind.UNSPECIFIED end
  if args.lease_ms > 0 then set_timer("lease", session, now_ms() + args.lease_ms) end
  return run.stop or StopKind.UNSPECIFIED
end

return across(function(leases)
  local verdicts = {}
  for i, lease in ipairs(leases) do verdicts[i] = renew(unpack(lease)) end
  return verdicts
end, true)
