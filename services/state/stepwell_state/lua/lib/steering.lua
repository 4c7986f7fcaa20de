-- A steer is a queued run, right behind the run that it steers. That run either takes its messages, or ends and leaves
-- it to start, so no failure can drop them.

-- The first run of a session that is not on its way out, if it is of the same agent as the record of a new steer.
local function run_to_steer(tenant, session_id, record)
  for place, id in ipairs(call("LRANGE", key(KEY.SESSION_QUEUE, tenant, session_id), 0, 1)) do
    local run = fetch(KEY.RUN, tenant, id)
    if not run.stop or run.stop == StopKind.PAUSE then
      -- The oldest steer of a run that is on its way out inherits the others, so a new one must join that list.
      if place > 1 and run.steering then run = fetch(KEY.RUN, tenant, run.steering) end
      return run.agent == record.agent and run.assistant == record.assistant and not run.parent and run
    end
  end
end

local function join_as_steer(steer, run)
  local session = session_of(run)
  local queue, ahead = key_of(KEY.SESSION_QUEUE, session), run.steers and run.steers[#run.steers] or run.id
  local behind, last = {}, call("LINDEX", queue, -1)
  while last and last ~= ahead do
    call("LREM", queue, -1, last)
    behind[#behind + 1], last = last, call("LINDEX", queue, -1)
  end
  call("RPUSH", queue, steer.id)
  for i = #behind, 1, -1 do call("RPUSH", queue, behind[i]) end
  steer.steering, run.steers = run.id, run.steers or {}
  table.insert(run.steers, steer.id)
  if run.state == RunState.RUNNING then hint("stop", session.holder, run.tenant, run.id, StopKind.STEER) end
end

local function note_written(run, id)
  local steer = fetch(KEY.RUN, run.tenant, id)
  if steer and steer.steering == run.id then steer.written_by = run.id end
end

-- Its record stays, as any deleted run's does, and leads a repeat of its request to the run.
local function take_steer(run, id)
  local steer, session = fetch(KEY.RUN, run.tenant, id), session_of(run)
  if not steer or steer.steering ~= run.id or steer.deleted then return end
  unlist_steer(steer)
  steer.webhooks, steer.pushes = nil, nil
  set_state(steer, RunState.CANCELLED)
  leave_session_queue(steer, session)
  steer.deleted, steer.user = true, ""
  for _, format in ipairs({KEY.DETAILS, KEY.EVENTS, KEY.LABELS, KEY.FOLLOWERS}) do call("UNLINK", key_of(format, steer)) end
  if session.newest == id then session.newest = call("LINDEX", key_of(KEY.SESSION_QUEUE, session), -1) end
end
