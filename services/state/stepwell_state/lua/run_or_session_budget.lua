-- Read the budget of a run or of a session, after changing its limit if there are changes.
-- Uses: records, sessions, overrides
-- Replies: {found, budget, the runs to wake if they have room} | {deleting} | nil
local record
if args.run then
  record = fetch(KEY.RUN, args.tenant, args.run)
  record = record and root_of(record)
elseif not args.changes then
  record = fetch(KEY.SESSION, args.tenant, args.session)
elseif is_being_deleted(args.tenant, args.session) then
  return {"deleting"}
else
  record = ensure_session(args.tenant, args.session)
  note_if_idle(record)
end
if not record then return false end

local waiting = {}
local function collect_waiting(run)
  if run.shortfall then
    set_timer("budget", run, now_ms())
    waiting[#waiting + 1] = describe_shortfall(run)
  end
  for _, child in ipairs(live_children(run)) do collect_waiting(child) end
end

if args.changes then
  local session = args.run and session_of(record) or record
  change_limit(record)
  session.retuned = true
  local first = call("LINDEX", key_of(KEY.SESSION_QUEUE, session), 0)
  if first then collect_waiting(fetch(KEY.RUN, args.tenant, first)) end
  save()
end
return {"found", cmsgpack.pack({override = record.override, spent = record.spent, delegated = record.delegated}), waiting}
