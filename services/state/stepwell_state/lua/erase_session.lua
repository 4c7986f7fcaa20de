-- Remove some runs of a session that is being deleted or, once none is left, the session itself.
-- This begins the deletion of the sessions of those runs' children.
-- Uses: records, hints, sessions, lifecycle, deletion, webhooks
-- Replies: more | erased | spared (it is gone, or a new session has its id)
local tenant = args.tenant
local session = fetch(KEY.SESSION, tenant, args.session)
if not (session and session.condemned) then return "spared" end

local runs = call("ZPOPMIN", key_of(KEY.SESSION_RUNS, session), args.count)
for i = 1, #runs, 2 do
  -- Redis may have lost the record, and kept the rest.
  local run = fetch(KEY.RUN, tenant, runs[i]) or {tenant = tenant, id = runs[i]}
  for state in pairs(IS_LISTED) do call("ZREM", key(KEY.RUNS, tenant, state), run.id) end
  for _, id in ipairs(run.children or {}) do
    local child = fetch(KEY.RUN, tenant, id)
    if child and not session_of(child).condemned then begin_deletion(session_of(child), now_ms()) end
  end
  erase(KEY.RUN, run)
  call("UNLINK", key_of(KEY.DETAILS, run), key_of(KEY.EVENTS, run), key_of(KEY.REQUESTS, run), key_of(KEY.LABELS, run))
end
save()
if #runs == 2 * args.count then return "more" end

for _, format in ipairs({KEY.SESSION, KEY.ATTRIBUTES, KEY.CHECKPOINTS, KEY.CHECKPOINT_ORDER, KEY.BLOBS}) do
  call("UNLINK", key_of(format, session))
end
leave_directory(name_of(session))
for _, id in ipairs(call("ZRANGE", key(KEY.FAILED_WEBHOOKS, tenant), 0, -1)) do
  local hook = fetch(KEY.WEBHOOK, tenant, id)
  if hook and hook.session == session.id and hook.abandoned then forget_webhook(hook) end
end
for _, kind in ipairs({"condemned", "revoked"}) do clear_timer(kind, session) end
append_to_feed("entry", args.entry)
return "erased"
