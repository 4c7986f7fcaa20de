-- Make a session with its attributes, its TTL and its first checkpoints, unless its id is taken.
-- Uses: records, sessions
-- Replies: the session | nil
local found = fetch(KEY.SESSION, args.tenant, args.session)
if found then return found.maker == args.token and describe_session(found) end
local session = ensure_session(args.tenant, args.session)
session.maker, session.agent = args.token, args.agent
set_owner_once(session, args.user)
if args.ttl then set_ttl(session, args.ttl) end
write_attributes(session, args.attributes)
if #args.checkpoints > 0 then
  -- The first claim would otherwise be told that nobody has written to the session, and read nothing.
  admit_writer(session, "")
  store_checkpoints(session, args.blobs, args.checkpoints)
end
note_if_idle(session)
save()
return describe_session(session)
