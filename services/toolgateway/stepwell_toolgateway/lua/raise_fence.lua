-- Refuse a session's earlier epochs from now on.
-- Uses: fence
-- Replies: raised
if args.epoch > read_fence(args.session) then write_fence(args.session, args.epoch) end
return "raised"
