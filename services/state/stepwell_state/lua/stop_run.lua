-- Stop a run that nobody holds, or record the stop for its holder.
-- Uses: records, hints, sessions, lifecycle
-- Replies: the run | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run then return false end
if not args.segment or (run.segment == args.segment and run.state < RunState.PAUSED) then stop(run, args.stop) end
save()
return describe_run(run)
