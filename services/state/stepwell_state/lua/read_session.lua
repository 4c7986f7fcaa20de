-- Read a session.
-- Uses: records, sessions
-- Replies: the session | lost | nil
local session = fetch(KEY.SESSION, args.tenant, args.session)
if session then return describe_session(session) end
return has_leftover_keys(args.tenant, args.session) and "lost"
