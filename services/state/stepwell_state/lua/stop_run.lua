-- Stop a run that nobody holds, or record the stop for its holder.
-- Uses: records, hints, sessions, lifecycle
-- Replies: the run | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run then return false end
stop(run, args.stop)
save()
return describe_run(run)
