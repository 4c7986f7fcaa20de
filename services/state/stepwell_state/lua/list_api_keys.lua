-- Read the API keys of a tenant, or of all, after an id. Changes nothing.
-- Replies: {StoredKey, ...}, oldest first
local ids = call("ZRANGE", key(KEY.API_KEY_ORDER, args.tenant), "(" .. args.after, "+", "BYLEX", "LIMIT", 0, args.count)
return #ids > 0 and call("HMGET", key(KEY.API_KEYS), unpack(ids)) or {}
