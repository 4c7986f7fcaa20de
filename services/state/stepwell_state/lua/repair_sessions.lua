-- After a loss of writes in either store, have some sessions indexed anew, and with `hold` pause their unfinished runs.
-- Uses: records, hints, sessions, lifecycle, session_keys
-- Replies: nil
if not is_still_out_of_step() then return false end
go_on_if_full()

-- Schedulers and the gateway remember epochs that Redis has forgotten, and none may be given again.
if args.has_lost_writes then
  local epoch = math.max(tonumber(call("HGET", key(KEY.COUNTERS), "epoch")) or 0, now_ms())
  call("HSET", key(KEY.COUNTERS), "epoch", digits(epoch), "lost", digits(now_us()))
end

local function hold(run)
  if is_final(run.state) or (run.stop and run.stop ~= StopKind.PAUSE) or run.reason == RunReason.RESTORED then return end
  run.restored, run.stop = true, StopKind.PAUSE
  if run.state == RunState.RUNNING then
    raise_epoch(session_of(run))
    run.attempt = run.attempt + 1
    release_run(run, RunState.QUEUED)
  elseif run.state == RunState.PAUSED then
    call("HDEL", key_of(KEY.DETAILS, run), "outcome")
    set_state(run, RunState.PAUSED, RunReason.RESTORED)
  elseif call("ZREM", key(KEY.READY), name_of(run)) == 1 then
    make_ready(run)
  end
end

for _, name in ipairs(args.names) do
  if call("HEXISTS", key(KEY.DIRECTORY), marker_of(name)) == 0 then
    call("HSET", key(KEY.DIRECTORY), name, "")
    note_change("all", name)
    local session = session_named(name)
    if session and session.idle then call("ZADD", key(KEY.IDLE), "NX", now_ms(), name) end
    for _, run in ipairs(args.hold and session and runs_of(session) or {}) do
      -- A child that leaves its pause would wake a parent that waits for it.
      local parent = run.parent and fetch(KEY.RUN, run.tenant, run.parent)
      if parent then parent.awaits = nil end
      hold(run)
    end
  end
end
save()
return false
