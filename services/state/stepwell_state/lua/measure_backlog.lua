-- Measure the runs that wait for a scheduler, and the trace records that wait for the observer. It writes nothing.
-- Replies, for each partition: {runs, the oldest's age in ms, feed entries, the oldest's age in ms, entries dropped,
--   changes that the index lacks}
return across(function()
  local now = now_ms()
  local runs, since = call("ZCARD", key(KEY.READY)), now
  if runs > 0 then since = call("ZRANGE", key(KEY.READY), 0, 0, "WITHSCORES")[2] / 1000 end

  -- Only a scheduler's sweep queues a run whose lease has lapsed or whose delay is over, and there may be no scheduler.
  local due = call("ZRANGE", key(KEY.TIMERS), "-inf", digits(now), "BYSCORE", "LIMIT", 0, args.timers, "WITHSCORES")
  for i = 1, #due, 2 do
    local kind = string.match(due[i], "%S*")
    if kind == "lease" or kind == "start" then runs, since = runs + 1, math.min(since, tonumber(due[i + 1])) end
  end

  local entries, fed = call("XLEN", key(KEY.FEED)), now
  if entries > 0 then fed = string.match(call("XRANGE", key(KEY.FEED), "-", "+", "COUNT", 1)[1][1], "%d+") end
  local dropped = tonumber(call("HGET", key(KEY.COUNTERS), "dropped")) or 0
  return {runs, math.max(now - since, 0), entries, math.max(now - fed, 0), dropped, call("ZCARD", key(KEY.CHANGED))}
end)
