-- The ways into the queue, which clients' runs and child runs share.
local function create_run(session, id, record, spec, lifetime_ms)
  local run = track_record(KEY.RUN, session.tenant, id, record)
  -- A session's runs are listed by this time, so it rises even if the clock does not.
  local previous = call("ZRANGE", key_of(KEY.SESSION_RUNS, session), -1, -1, "WITHSCORES")[2]
  run.created = math.max(now_us(), (previous or 0) + 1)
  run.session, run.segment, run.attempt, run.sequence = session.id, 1, 1, 0
  if session.agent and (session.agent ~= run.agent or session.assistant ~= run.assistant) then
    run.replaced = {session.agent, session.assistant}
  end
  session.agent, session.assistant, session.newest = run.agent, run.assistant, run.id
  set_owner_once(session, run.user)
  call("HSET", key_of(KEY.DETAILS, run), "spec", spec)
  call("ZADD", key_of(KEY.SESSION_RUNS, session), run.created, run.id)
  set_state(run, RunState.QUEUED)
  if lifetime_ms then set_deadline(run, lifetime_ms) end
  return run
end

-- Put a failed run back in its session's queue, unless its session has moved on. Returns whether it did.
local function rejoin_session_queue(run)
  local session = session_of(run)
  local untouched = not session.condemned and session.moved == run.moved
  if not untouched or call("EXISTS", key_of(KEY.SESSION_QUEUE, session)) == 1 then return false end
  join_session_queue(run)
  call("PERSIST", key_of(KEY.EVENTS, run))
  run.retries, run.usage_before = (run.retries or 0) + 1, run.usage
  run.deadline, run.crashes, run.moved, run.next = nil, nil, nil, nil
  for _, share in pairs(run.shares or {}) do share.steps = 0 end
  -- The run will answer its own open calls.
  if session.unfinished == run.id then session.unfinished = nil end
  return true
end
