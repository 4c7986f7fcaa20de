-- Give a try that has begun to one execution, so that asking for it again runs nothing twice.
-- Uses: fence, calls
-- Replies: yours | gone (another execution has had it, or the try is over)
local record = read_call(args.run, args.id)
if not record or record.token ~= args.token or record.state ~= ToolCallState.RUNNING then return "gone" end
if record.taken == args.token then return record.taker == args.taker and "yours" or "gone" end
change_call(args.run, args.id, record, {taken = args.token, taker = args.taker})
return "yours"
