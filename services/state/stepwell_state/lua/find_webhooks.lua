-- Count each partition's due webhooks. It writes nothing.
-- Replies, for each partition: {the count} | the milliseconds until one is due | nil
return across(function()
  local wait = due_in(key(KEY.OUTBOX))
  if wait ~= 0 then return wait end
  return {call("ZCOUNT", key(KEY.OUTBOX), "-inf", digits(now_ms()))}
end)
