-- Set and remove a session's attributes, pinned or not.
-- Uses: records, sessions
-- Replies: {written, session} | {condemned}
if is_condemned(args.tenant, args.session) then return {"condemned"} end
local session = ensure_session(args.tenant, args.session)
write_attributes(session, args.attributes)
note_if_idle(session)
save()
return {"written", describe_session(session)}
