-- Stop a run that nobody holds, or record the stop for its holder.
-- Uses: records, hints, sessions, lifecycle
-- Replies: the run | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run then return false end
local applies = not args.segment or (run.segment == args.segment and run.state < RunState.PAUSED)
if applies and not is_final(run.state) and not (args.undo and run.parent) then
  if args.undo then run.undo, run.undone = true, true end
  stop(run, args.stop)
end
save()
return describe_run(run)
