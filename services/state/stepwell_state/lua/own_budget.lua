-- Read the budget of a run or of a session, after changing its limit if there are changes.
-- Uses: records, sessions, overrides
-- Replies: {found, budget, the runs to wake if they have room} | {condemned} | nil
local record
if args.run then
  record = fetch(KEY.RUN, args.tenant, args.run)
elseif not args.changes then
  record = fetch(KEY.SESSION, args.tenant, args.session)
elseif is_condemned(args.tenant, args.session) then
  return {"condemned"}
else
  record = ensure_session(args.tenant, args.session)
  note_if_idle(record)
end
if not record then return false end

local waiting = {}
if args.changes then
  local session = args.run and session_of(record) or record
  change_limit(record)
  session.retuned = true
  local first = call("LINDEX", key_of(KEY.LINE, session), 0)
  local run = first and fetch(KEY.RUN, args.tenant, first)
  if run and run.shortfall then
    set_timer("budget", run, now_ms())
    waiting[1] = describe_shortfall(run)
  end
  save()
end
return {"found", cmsgpack.pack({override = record.override, spent = record.spent}), waiting}
