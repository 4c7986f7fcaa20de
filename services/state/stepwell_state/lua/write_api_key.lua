-- Store an API key, or replace its record.
-- Replies: written
call("HSET", key(KEY.API_KEYS), args.id, args.record)
call("ZADD", key(KEY.API_KEY_ORDER, args.tenant), 0, args.id)
call("ZADD", key(KEY.API_KEY_ORDER, ""), 0, args.id)
return "written"
