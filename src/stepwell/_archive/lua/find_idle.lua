-- Find the sessions that are due to move out. It writes nothing.
-- Uses: copying
-- Replies, for each partition: {name, ...} | the milliseconds until one is due | nil
return across(function()
  local wait = due_in(key(KEY.IDLE), idle_cutoff)
  if wait ~= 0 then return wait end
  return call("ZRANGE", key(KEY.IDLE), "-inf", digits(idle_cutoff()), "BYSCORE", "LIMIT", 0, args.count)
end)
