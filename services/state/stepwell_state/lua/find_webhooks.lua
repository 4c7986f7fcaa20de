-- Count each partition's due webhooks. It writes nothing.
-- Replies, for each partition: the count
return across(function()
  return call("ZCOUNT", key(KEY.OUTBOX), "-inf", digits(now_ms()))
end)
