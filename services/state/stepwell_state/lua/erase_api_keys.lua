-- Delete some of a tenant's API keys.
-- Replies: nil
for _, id in ipairs(args.ids) do
  call("HDEL", key(KEY.API_KEYS), id)
  call("ZREM", key(KEY.API_KEY_ORDER, args.tenant), id)
  call("ZREM", key(KEY.API_KEY_ORDER, ""), id)
end
return false
