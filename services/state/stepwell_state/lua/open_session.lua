-- Give the session's next epoch to a writer that is not a run.
-- Uses: records, sessions
-- Replies: {opened, epoch} | {deleting} | {busy, run id}
if is_being_deleted(args.tenant, args.session) then return {"deleting"} end
local session = ensure_session(args.tenant, args.session)
if session.holder then return {"busy", session.held} end
if args.only_run then
  for _, id in ipairs(call("LRANGE", key_of(KEY.SESSION_QUEUE, session), 0, 1)) do
    if id ~= args.only_run then return {"busy", id} end
  end
end
admit_writer(session, "")
note_if_idle(session)
save()
return {"opened", session.epoch}
