-- Open the next segment of a paused or failed run, and of the children that are paused with it.
-- Uses: records, hints, sessions, lifecycle, admission
-- Replies: {requeued | amended | repeated | wrong_state | moved_on, run} | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run or run.deleted then return false end
local requests = key_of(KEY.REQUESTS, run)

if args.request and call("SISMEMBER", requests, args.request) == 1 then return {"repeated", describe_run(run)} end
if run.state ~= args.state or (args.reason and run.reason ~= args.reason)
  or (args.segment and run.segment ~= args.segment) then
  return {"wrong_state", describe_run(run)}
end

if run.state == RunState.FAILED and (run.undone or not rejoin_session_queue(run)) then
  return {"moved_on", describe_run(run)}
end

-- It may have been retried already, or its journal may not have outlived the loss.
if run.state == RunState.FAILED and run.updated < (tonumber(call("HGET", key(KEY.COUNTERS), "lost")) or 0) then
  run.restored, run.stop = true, StopKind.PAUSE
end

if args.spec then
  call("HSET", key_of(KEY.DETAILS, run), "spec", args.spec)
  if args.labels then label(run, run.segment + 1, args.labels) end
  run.webhooks, run.obeyed = args.webhooks or run.webhooks, nil
end
if args.only_amend then
  save()
  return {"amended", describe_run(run)}
end

local resume

local function was_told_to_pause(one)
  return one.reason == RunReason.REQUESTED or one.reason == RunReason.RESTORED
end

-- Take back a pause that a child has yet to obey, and that its own children may have obeyed.
local function unpause(child)
  if child.stop ~= StopKind.PAUSE then return end
  child.stop, child.restored = nil, nil
  for _, below in ipairs(live_children(child)) do
    if was_told_to_pause(below) then resume(below) else unpause(below) end
  end
end

-- Each run gets all the answers, and takes those to its own questions.
function resume(one)
  local awaits, requested = one.awaits, was_told_to_pause(one)
  if args.answers then call("HSET", key_of(KEY.DETAILS, one), "answers", args.answers) end
  reopen(one)
  for _, child in ipairs((awaits or requested) and live_children(one) or {}) do
    if child.state == RunState.PAUSED and (awaits or was_told_to_pause(child)) then
      resume(child)
    else
      unpause(child)
    end
  end
end

if args.request then call("SADD", requests, args.request) end
resume(run)
save()
return {"requeued", describe_run(run)}
