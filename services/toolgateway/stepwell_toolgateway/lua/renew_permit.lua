-- Extend a permit that has not been returned.
-- Replies: renewed
call("ZADD", key(KEY.PERMITS), "XX", now_ms() + args.permit_ms, args.token)
return "renewed"
