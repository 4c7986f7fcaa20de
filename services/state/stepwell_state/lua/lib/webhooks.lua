-- The outbox's records, which `lifecycle.lua` posts. A webhook has:
--   url, run, segment, session, agent, assistant, state, reason, created, failures, error   as in Webhook
--   push                    the id of its push config, if it has one
--   abandoned               its tries are used up; the outbox then says when to forget it
local function forget_webhook(hook)
  call("ZREM", key(KEY.OUTBOX), name_of(hook))
  call("ZREM", key(KEY.FAILED_WEBHOOKS, hook.tenant), hook.id)
  erase(KEY.WEBHOOK, hook)
end

local function describe_webhook(hook)
  local due = not hook.abandoned and tonumber(call("ZSCORE", key(KEY.OUTBOX), name_of(hook))) or nil
  return cmsgpack.pack({id = hook.id, record = hook, due = due})
end
