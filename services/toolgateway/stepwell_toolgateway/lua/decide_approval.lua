-- Record the decision on a call that awaits approval. With no decision, read the call and change nothing.
-- Uses: fence, calls, outbox, approvals
-- Replies: {whether this decision is the recorded one, call, schema} | nil
local run, id = args.run, args.id
local record = read_call(run, id)
if not record then return false end

if args.decision and is_awaiting(record) then
  -- The sweep that refuses it may be late.
  local due = tonumber(call("ZSCORE", key(KEY.EXPIRIES), expiry(run, id)))
  decide(run, id, record, args.too_late and due and due <= now_ms() and args.too_late or args.decision)
end
local session, schema = unpack(call("HMGET", calls_key(run), "session", "s:" .. id))
local taken = args.decision and record.decided == args.decision.digest
return {taken and 1 or 0, describe(run, id, record, read_fence(session)), schema or ""}
