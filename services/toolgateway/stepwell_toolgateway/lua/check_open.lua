-- Say whether a run has a call that a person must settle. Changes nothing.
-- Uses: fence, calls
-- Replies: open | clear
local session = call("HGET", calls_key(args.run), "session")
return session and any_open(args.run, read_fence(session)) and "open" or "clear"
