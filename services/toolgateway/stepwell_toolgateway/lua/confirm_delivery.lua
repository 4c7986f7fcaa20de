-- Remove a delivered message, unless it was posted again after its deliverer read it.
-- Replies: removed | kept
local outbox = key(KEY.OUTBOX)
local posted = call("HGET", outbox, args.message)
if posted and posted ~= args.posted then return "kept" end
call("HDEL", outbox, args.message)
return "removed"
