-- Give the generation up to which SQL may forget a session whose deletion has begun.
-- Uses: records
-- Replies: the generation | nil (it is gone, or a new session has its id)
local session = fetch(KEY.SESSION, args.tenant, args.session)
if not (session and session.condemned) then return false end
return next_generation(args.stored) or {"out_of_step"}
