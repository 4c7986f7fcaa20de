-- Store what a stretch of the feed holds for one session, after forgetting the session if the stretch erased it.
-- A step's place is its position, so one that is delivered again changes nothing.
-- Uses: forget
-- Replies: the number of new steps
if args.erased then forget_session() end

local blobs, added = key(KEY.BLOBS, args.tenant, args.session), 0
for ref, node in pairs(args.blobs) do call("HSETNX", blobs, ref, node) end
for run, steps in pairs(args.runs) do
  call("SADD", key(KEY.RUNS, args.tenant, args.session), run)
  local trace = key(KEY.STEPS, args.tenant, run)
  for position, step in pairs(steps) do added = added + call("HSETNX", trace, position, step) end
end
return added
