-- Lease a partition's due webhooks, and forget those that were given up long ago.
-- Uses: records, webhooks
-- Replies: {{tenant, webhook}, ...}
local taken = {}
for _, name in ipairs(call("ZRANGE", key(KEY.OUTBOX), "-inf", now_ms(), "BYSCORE", "LIMIT", 0, args.count)) do
  local hook = fetch(KEY.WEBHOOK, string.match(name, "(%S*) (%S*)"))
  if hook.abandoned then
    forget_webhook(hook)
  else
    call("ZADD", key(KEY.OUTBOX), now_ms() + args.lease_ms, name)
    taken[#taken + 1] = {hook.tenant, describe_webhook(hook)}
  end
end
return taken
