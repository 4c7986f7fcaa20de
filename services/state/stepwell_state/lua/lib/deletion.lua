-- The first half of a session's deletion.

-- How long whoever is finishing a deletion has, before a sweep asks for it again.
local DELETION_TIMEOUT_MS = 5000

-- A session that Redis has lost gets a record again, so that what is left of it can be deleted. The second result
-- says so.
local function session_to_delete()
  local session = fetch(KEY.SESSION, args.tenant, args.session)
  if session or args.only_user or not has_leftover_keys(args.tenant, args.session) then return session end
  return track_record(KEY.SESSION, args.tenant, args.session, {created = now_us(), bytes = 0}), true
end

local function begin_deletion(session, report_ms)
  go_on_if_full()
  note_busy(session)
  session.condemned = true
  for _, id in ipairs(call("LRANGE", key_of(KEY.SESSION_QUEUE, session), 0, -1)) do
    if not fetch(KEY.RUN, session.tenant, id) then call("LREM", key_of(KEY.SESSION_QUEUE, session), 0, id) end
  end
  for _, id in ipairs(call("SMEMBERS", key_of(KEY.DELAYED, session))) do
    local run = fetch(KEY.RUN, session.tenant, id)
    if run then stop(run, StopKind.CANCEL) end
  end
  cancel_session_queue(session)
  local held = session.holder and fetch(KEY.RUN, session.tenant, session.held)
  if held then release_run(held, RunState.CANCELLED) end
  raise_epoch(session)
  set_timer("condemned", session, report_ms)
end
