-- Read a user's list of calls from outside a run. Changes nothing.
-- Replies, for each partition: {call, ...}
return across(function()
  return call("ZRANGE", key(KEY.DIRECT_CALLS, args.tenant, args.user), digits(now_ms()), "+inf", "BYSCORE")
end)
