-- Forget a webhook that was delivered, or count its failure once and say when it is due again.
-- Uses: records, webhooks
-- Replies: nil
local hook = fetch(KEY.WEBHOOK, args.tenant, args.id)
if not hook then return false end
-- One that is given up is kept for a person to see, unless its session has been deleted.
local has_session = call("EXISTS", key(KEY.SESSION, args.tenant, hook.session)) == 1 or elsewhere(args.tenant .. " " .. hook.session)
if not args.error or not (args.retry_ms or has_session) then
  forget_webhook(hook)
elseif hook.failures == args.failures then
  hook.failures, hook.error, hook.abandoned = hook.failures + 1, args.error, not args.retry_ms or nil
  call("ZADD", key(KEY.OUTBOX), now_ms() + (args.retry_ms or args.kept_ms), name_of(hook))
  call("ZADD", key(KEY.FAILED_WEBHOOKS, hook.tenant), hook.created, hook.id)
  save()
end
return false
