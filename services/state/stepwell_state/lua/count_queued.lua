-- Count a tenant's queued runs.
-- Uses: records
-- Replies, for each partition: the count
return across(function()
  return call("ZCARD", key(KEY.RUNS, args.tenant, RunState.QUEUED))
end)
