-- Find the sessions that are due to move out. It writes nothing.
-- Uses: copying
-- Replies, for each partition: {name, ...} | nil
return across(function()
  if call("EXISTS", key(KEY.IDLE)) == 0 then return false end
  return call("ZRANGE", key(KEY.IDLE), "-inf", digits(idle_cutoff()), "BYSCORE", "LIMIT", 0, args.count)
end)
