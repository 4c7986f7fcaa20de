-- Record the decision on a call that awaits approval. With no decision, read the call and change nothing.
-- Uses: fence, calls, outbox, approvals
-- Replies: {whether this decision is the recorded one, call, schema} | nil
local run, id = args.run, args.id
local record = read_call(run, id)
if not record then return false end

if args.decision and is_awaiting(record) then decide(run, id, record, args.decision) end
local session, schema = unpack(call("HMGET", calls_key(run), "session", "s:" .. id))
local taken = args.decision and record.decided == args.decision.digest
return {taken and 1 or 0, describe(run, id, record, read_fence(session)), schema or ""}
