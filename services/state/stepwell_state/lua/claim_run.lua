-- Take a run out of the admission queue, under a new epoch. A run that has a version goes only to a claimant of that
-- version, unless the caller has found it to be `gone`.
-- Uses: records, hints, sessions, lifecycle, claims
-- Replies: the claim | {pinned, agent, version} | nil
local KEPT_CHANGES = 20

local run = fetch(KEY.RUN, args.tenant, args.run)
if not run then return false end
if not reclaim(run, args.claimant) then
  if not call("ZSCORE", key(KEY.READY), name_of(run)) then return false end
  if run.version and run.version ~= args.claimant.version then
    if run.version ~= args.gone then return {"pinned", run.agent, run.version} end
    run.version_changes = run.version_changes or {}
    table.insert(run.version_changes, {run.version, args.claimant.version or "", now_us()})
    if #run.version_changes > KEPT_CHANGES then table.remove(run.version_changes, 1) end
  end
  call("ZREM", key(KEY.READY), name_of(run))
  claim(run, args.claimant)
  save()
end
return describe_claim(run, true)
