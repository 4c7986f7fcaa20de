-- Read, in each partition and from a time down, a tenant's newest failed webhooks.
-- Replies, for each partition: {id, time, id, time, ...}
return across(function(highest)
  local index = key(KEY.FAILED_WEBHOOKS, args.tenant)
  return call("ZRANGE", index, highest, "-inf", "BYSCORE", "REV", "LIMIT", 0, args.count, "WITHSCORES")
end)
