-- Take a run out of the admission queue, under a new epoch.
-- Uses: records, hints, sessions, lifecycle, claims
-- Replies: the claim | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run then return false end
if not reclaim(run, args.claimant) then
  if call("ZREM", key(KEY.READY), name_of(run)) == 0 then return false end
  claim(run, args.claimant)
  save()
end
return describe_claim(run, true)
