-- Make an empty session, unless its id is taken.
-- Uses: records, sessions
-- Replies: created | nil
local found = fetch(KEY.SESSION, args.tenant, args.session)
if found then return found.maker == args.token and "created" end
local session = ensure_session(args.tenant, args.session)
session.maker = args.token
set_owner_once(session, args.user)
note_if_idle(session)
save()
return "created"
