-- Open the next segment of a paused or failed run.
-- Uses: records, hints, sessions, lifecycle
-- Replies: {requeued | repeated | wrong_state | moved_on, run} | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run then return false end
local session, requests, details = session_of(run), key_of(KEY.REQUESTS, run), key_of(KEY.DETAILS, run)

if args.request and call("SISMEMBER", requests, args.request) == 1 then return {"repeated", describe_run(run)} end
if run.state ~= args.state or (args.reason and run.reason ~= args.reason)
  or (args.segment and run.segment ~= args.segment) then
  return {"wrong_state", describe_run(run)}
end

if run.state == FAILED then
  if session.condemned or session.moved ~= run.moved or call("EXISTS", key_of(KEY.LINE, session)) == 1 then
    return {"moved_on", describe_run(run)}
  end
  join_line(run)
  call("PERSIST", key_of(KEY.EVENTS, run))
  run.retries, run.usage_before = (run.retries or 0) + 1, run.usage
  run.deadline, run.crashes, run.moved = nil, nil, nil
  -- The run will answer its own open calls.
  if session.unfinished == run.id then session.unfinished = nil end
end

if args.request then call("SADD", requests, args.request) end
if args.answers then call("HSET", details, "answers", args.answers) end
call("HDEL", details, "outcome")
run.segment = run.segment + 1
set_state(run, QUEUED)
offer(run)
save()
return {"requeued", describe_run(run)}
