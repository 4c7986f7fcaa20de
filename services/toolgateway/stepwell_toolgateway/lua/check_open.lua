-- Say whether a run has a call that a person must settle, or else one to approve. Changes nothing.
-- Uses: fence, calls
-- Replies: open | clear
local session = call("HGET", calls_key(args.run), "session")
local test = args.approvals and is_awaiting or is_open
return session and any_pending(args.run, test, read_fence(session)) and "open" or "clear"
