-- Read the whole of a call's result that was cut. Changes nothing.
-- Uses: fence, calls
-- Replies: the text | nil
return call("HGET", calls_key(args.run), "f:" .. args.id)
