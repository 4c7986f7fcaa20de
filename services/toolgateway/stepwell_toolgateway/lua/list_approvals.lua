-- Read the index entries of a tenant's pending approvals, after a cursor. Changes nothing.
-- Replies, for each partition: a list of `time:run:call`
return across(function()
  return call("ZRANGEBYLEX", key(KEY.APPROVALS, args.tenant), "(" .. args.after, "+", "LIMIT", 0, args.count)
end)
