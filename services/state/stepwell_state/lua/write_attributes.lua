-- Set and remove a session's attributes, pinned or not; for an end user, only those that are not. Set its TTL.
-- Uses: records, sessions
-- Replies: {written, session} | {deleting} | {foreign} | {exists} | {child}
if is_being_deleted(args.tenant, args.session) then return {"deleting"} end
local found = fetch(KEY.SESSION, args.tenant, args.session)
if args.token and found and found.maker ~= args.token then return {"exists"} end
if args.ttl and found and found.child then return {"child"} end
local session = ensure_session(args.tenant, args.session)
session.maker = args.token or session.maker
if args.user then set_owner_once(session, args.user) end
write_attributes(session, args.attributes, args.only_user)
if args.ttl then set_ttl(session, args.ttl) end
note_if_idle(session)
save()
return {"written", describe_session(session)}
