-- Every change of a run's state. Only the first run of a session's queue is ever running, paused or in the admission
-- queue.
local function append_events(run, events)
  -- Lua can unpack only so many values at once.
  for first = 1, #events, 1000 do
    call("RPUSH", key_of(KEY.EVENTS, run), unpack(events, first, math.min(first + 999, #events)))
  end
  run.sequence = run.sequence + #events
end

local function post_webhook(run, number, url, push)
  local hook = track_record(KEY.WEBHOOK, run.tenant, table.concat({run.id, digits(run.sequence), number}, "_"), {
    url = url, push = push, run = run.id, segment = run.segment, session = run.session, agent = run.agent,
    state = run.state, reason = run.reason, created = run.updated, failures = 0, assistant = run.assistant,
  })
  call("ZADD", key(KEY.OUTBOX), now_ms(), name_of(hook))
end

-- Webhooks are posted in the same script as the change that they tell of, so that neither can be stored without the
-- other.
local function post_webhooks(run)
  for i, url in ipairs(run.webhooks or {}) do post_webhook(run, i, url) end
  for _, push in ipairs(run.pushes or {}) do post_webhook(run, push.number, push.url, push.id) end
end

local IS_LISTED = {[RunState.QUEUED] = true, [RunState.PAUSED] = true}

local reopen, stop

local function set_state(run, state, reason)
  local parent = run.parent and run.state == RunState.PAUSED and fetch(KEY.RUN, run.tenant, run.parent)
  if IS_LISTED[run.state] then call("ZREM", key(KEY.RUNS, run.tenant, run.state), run.id) end
  if IS_LISTED[state] then call("ZADD", key(KEY.RUNS, run.tenant, state), run.created, run.id) end
  if run.restored and reason == RunReason.REQUESTED then reason = RunReason.RESTORED end
  run.state, run.reason, run.activity, run.open, run.updated = state, reason, nil, nil, now_us()
  local phase = struct.pack(PHASE, state, reason or RunReason.UNSPECIFIED, run.attempt, run.updated)
  local phases = (run.phases or "") .. phase
  local first_kept = math.max(PHASE_SIZE, #phases - KEPT_PHASES * PHASE_SIZE) + 1
  run.phases = string.sub(phases, 1, PHASE_SIZE) .. string.sub(phases, first_kept)
  if state >= RunState.PAUSED then run.stop, run.restored = nil, nil end
  run.awaits = nil
  if run.shortfall then
    run.shortfall = nil
    clear_timer("budget", run)
  end
  -- No protobuf message begins with a NUL, which tells these events from those of a commit.
  append_events(run, {"\0" .. cmsgpack.pack({state, reason or RunReason.UNSPECIFIED, run.segment, run.attempt})})
  notify_followers(run)
  if state >= RunState.PAUSED then
    post_webhooks(run)
    local session = session_of(run)
    if session.ephemeral and (state > RunState.PAUSED or reason == RunReason.INTERRUPT) then
      session.discard = now_us() + 1000 * args.events_ms
    end
  end
  if parent and parent.awaits then reopen(parent) end
end

local function describe_ticket(tenant, id, run, ticket)
  local child, version = run.parent and 1 or 0, run.version or ""
  return {tenant, id, run.agent, run.user, run.priority, run.crashes or 0, ticket, child, version}
end

-- Put a run whose turn has come in the admission queue, unless it has been asked to pause.
local function make_ready(run)
  if run.stop == StopKind.PAUSE then return set_state(run, RunState.PAUSED, RunReason.REQUESTED) end
  -- A counter that keeps up with the clock stays ahead of the schedulers' cursors even if Redis loses writes.
  local ticket = math.max(now_us(), (tonumber(call("HGET", key(KEY.COUNTERS), "ticket")) or 0) + 1)
  call("HSET", key(KEY.COUNTERS), "ticket", ticket)
  call("ZADD", key(KEY.READY), ticket, name_of(run))
  hint("ticket", unpack(describe_ticket(run.tenant, run.id, run, ticket)))
end

-- Open the next segment of a run that is first in its session's queue.
function reopen(run)
  call("HDEL", key_of(KEY.DETAILS, run), "outcome")
  run.segment = run.segment + 1
  set_state(run, RunState.QUEUED)
  make_ready(run)
end

-- A child fails with its parent, rather than being cancelled, so that a retry of the parent can continue it.
local function stop_children(run, kind)
  local child_kind = kind == StopKind.TIMEOUT and StopKind.PARENT_FAILED or kind
  for _, child in ipairs(live_children(run)) do stop(child, child_kind) end
end

local function leave_session_queue(run, session)
  local queue = key_of(KEY.SESSION_QUEUE, session)
  if run.delayed then
    run.delayed = nil
    call("SREM", key_of(KEY.DELAYED, session), run.id)
    clear_timer("start", run)
  elseif call("LINDEX", queue, 0) == run.id then
    call("LPOP", queue)
    call("ZREM", key(KEY.READY), name_of(run))
    local next_id = call("LINDEX", queue, 0)
    if next_id then return make_ready(fetch(KEY.RUN, run.tenant, next_id)) end
  else
    call("LREM", queue, -1, run.id)
  end
  note_if_idle(session)
end

local function drop_replies(run)
  for number = 1, run.replies or 0 do call("HDEL", key_of(KEY.DETAILS, run), number) end
  run.replies = nil
end

local function set_deadline(run, lifetime_ms)
  run.deadline = now_us() + 1000 * lifetime_ms
  set_timer("deadline", run, math.ceil(run.deadline / 1000))
end

local function unlist_steer(steer)
  local run = fetch(KEY.RUN, steer.tenant, steer.steering)
  for i, id in ipairs(run and run.steers or {}) do
    if id == steer.id then table.remove(run.steers, i) end
  end
  if run and run.steers and #run.steers == 0 then run.steers = nil end
end

-- The oldest steer that a run has not taken is next in the session's queue. It runs by itself, and the rest steer it.
local function pass_steers_on(run)
  local heir
  for _, id in ipairs(run.steers) do
    local steer = fetch(KEY.RUN, run.tenant, id)
    if steer and run.undo and steer.written_by == run.id then steer.written_by = nil end
    if steer and heir then
      steer.steering, heir.steers = heir.id, heir.steers or {}
      table.insert(heir.steers, id)
    elseif steer then
      if steer.lifetime then set_deadline(steer, steer.lifetime) end
      heir, run.next, steer.steering, steer.lifetime = steer, id, nil, nil
    end
  end
  run.steers = nil
end

local function finish(run, state, reason, outcome)
  local session = session_of(run)
  drop_replies(run)
  if run.steers then pass_steers_on(run) end
  if run.steering then unlist_steer(run) end
  run.steering = nil
  set_state(run, state, reason)
  append_to_feed("ended", cmsgpack.pack({id = run.id, tenant = run.tenant, record = run, outcome = outcome}))
  call("PEXPIRE", key_of(KEY.EVENTS, run), args.events_ms)
  if run.deadline then clear_timer("deadline", run) end
  if state == RunState.FAILED then
    run.moved = session.moved
    call("HDEL", key_of(KEY.DETAILS, run), "outcome")
    call("DEL", key_of(KEY.FOLLOWERS, run))
  else
    call("UNLINK", key_of(KEY.DETAILS, run), key_of(KEY.FOLLOWERS, run))
  end
  if session.last_run == run.id then
    -- A run that ends before it has closed the open calls has changed nothing, so the open calls are still its
    -- predecessor's.
    if state ~= RunState.SUCCEEDED then session.unfinished = session.unfinished or run.id end
    -- This is noted only now, or the run's own commit with `cleaned_up` could clear it.
    if run.undo then
      -- This run's checkpoints listed the writes of those that it undid, so the next must list them again.
      session.undo = session.undo or {unpack(run.undid or {})}
      table.insert(session.undo, run.id)
    end
  end
  run.undo, run.undid = nil, nil
  if run.children then stop_children(run, state == RunState.FAILED and StopKind.PARENT_FAILED or StopKind.CANCEL) end
  -- A parent reaches no checkpoint while it waits, so this is its progress.
  local parent = run.parent and state == RunState.SUCCEEDED and fetch(KEY.RUN, run.tenant, run.parent)
  if parent then parent.crashes = nil end
  leave_session_queue(run, session)
end

local function is_superseded(run)
  for _, id in ipairs(call("LRANGE", key(KEY.SESSION_QUEUE, run.tenant, run.session), 1, 100)) do
    if fetch(KEY.RUN, run.tenant, id).supersedes then return true end
  end
end

-- Have the observer drop the content that only deleted runs' traces used. A scheduler's cache remembers what it has
-- sent, so this waits until no run is held, and then makes every cache of the session look out of date.
local function collect_trace_content(session)
  session.trace_garbage = session.holder and true or nil
  if session.holder then return end
  session.writer = call("HINCRBY", key(KEY.COUNTERS), "epoch", 1)
  append_to_feed("deleted", cmsgpack.pack({session.tenant, session.id, ""}))
end

-- Take a run from its holder, and put it in the given state unless a pending stop demands another.
local function release_run(run, state, reason, outcome)
  local session = session_of(run)
  session.held, session.holder, session.token = nil, nil, nil
  clear_timer("lease", session)
  if session.trace_garbage then collect_trace_content(session) end
  local share = (root_of(run).shares or {})[run.id]
  if share then share.spent, share.reserved = run.spent or {0, 0}, {0, 0} end
  if run.stop == StopKind.CANCEL and not is_final(state) then
    state, reason = RunState.CANCELLED, nil
  elseif run.stop == StopKind.TIMEOUT and not is_final(state) then
    state, reason = RunState.FAILED, RunReason.TIMEOUT
  elseif run.stop == StopKind.PARENT_FAILED and not is_final(state) then
    state, reason = RunState.FAILED, RunReason.PARENT_FAILED
  elseif run.stop == StopKind.PAUSE and state == RunState.QUEUED then
    state, reason = RunState.PAUSED, RunReason.REQUESTED
  end
  if is_final(state) then return finish(run, state, reason, outcome) end
  set_state(run, state, reason)
  if state == RunState.QUEUED then make_ready(run) elseif is_superseded(run) then finish(run, RunState.CANCELLED) end
end

function stop(run, kind)
  if is_final(run.state) then return end
  if run.state == RunState.RUNNING then
    if not run.stop or run.stop == StopKind.PAUSE then run.stop = kind end
    hint("stop", session_of(run).holder, run.tenant, run.id, run.stop)
  elseif kind == StopKind.CANCEL then
    finish(run, RunState.CANCELLED)
  elseif kind == StopKind.TIMEOUT then
    finish(run, RunState.FAILED, RunReason.TIMEOUT)
  elseif kind == StopKind.PARENT_FAILED then
    finish(run, RunState.FAILED, RunReason.PARENT_FAILED)
  elseif run.state == RunState.QUEUED then
    run.stop = StopKind.PAUSE
    if call("ZREM", key(KEY.READY), name_of(run)) == 1 then make_ready(run) end
  end
  -- The children are stopped at once, since the holder may be dead.
  if run.children and not is_final(run.state) then stop_children(run, kind) end
end

local function cancel_session_queue(session, undo, spares_steers)
  local queue = call("LRANGE", key_of(KEY.SESSION_QUEUE, session), 0, -1)
  -- This goes from the back, so that no run gets a turn on its way out.
  for i = #queue, 1, -1 do
    local run = fetch(KEY.RUN, session.tenant, queue[i])
    if not (spares_steers and run.is_steer and run.state == RunState.QUEUED and not run.checkpoint) then
      run.undo = run.undo or undo or nil
      stop(run, StopKind.CANCEL)
    end
  end
end

local function paused_run(tenant, session_id)
  local id = call("LINDEX", key(KEY.SESSION_QUEUE, tenant, session_id), 0)
  local run = id and fetch(KEY.RUN, tenant, id)
  return run and run.state == RunState.PAUSED and run
end

-- Add a run to its session's queue, as its IfBusy says. Returns whether the run is first.
local function join_session_queue(run, if_busy)
  local session = session_of(run)
  -- A paused run is cancelled before a rollback could mark it: to the HTTP API, a paused run has ended.
  local paused = run.supersedes and paused_run(run.tenant, run.session)
  if paused then stop(paused, StopKind.CANCEL) end
  if if_busy == IfBusy.INTERRUPT or if_busy == IfBusy.ROLLBACK then
    cancel_session_queue(session, if_busy == IfBusy.ROLLBACK, true)
  end
  note_busy(session)
  return call("RPUSH", key_of(KEY.SESSION_QUEUE, session), run.id) == 1
end
