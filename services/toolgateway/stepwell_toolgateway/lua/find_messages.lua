-- Say which partitions have something in their outbox. It writes nothing.
-- Replies, for each partition: 1 | 0
return across(function()
  return call("EXISTS", key(KEY.OUTBOX))
end)
