-- Set and remove a session's attributes, pinned or not; for an end user, only those that are not.
-- Uses: records, sessions
-- Replies: {written, session} | {deleting} | {foreign} | {exists}
if is_being_deleted(args.tenant, args.session) then return {"deleting"} end
local found = fetch(KEY.SESSION, args.tenant, args.session)
if args.token and found and found.maker ~= args.token then return {"exists"} end
local session = ensure_session(args.tenant, args.session)
session.maker = args.token or session.maker
if args.user then set_owner_once(session, args.user) end
write_attributes(session, args.attributes, args.only_user)
note_if_idle(session)
save()
return {"written", describe_session(session)}
