-- Make a webhook due now, with no failure counted.
-- Uses: records, webhooks
-- Replies: the webhook | nil
local hook = fetch(KEY.WEBHOOK, args.tenant, args.id)
if not hook then return false end
hook.failures, hook.abandoned = 0, nil
call("ZADD", key(KEY.OUTBOX), now_ms(), name_of(hook))
save()
return describe_webhook(hook)
