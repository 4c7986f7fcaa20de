-- Count what the index lacks. It writes nothing.
-- Replies, for each partition: the count
return across(function()
  return call("ZCARD", key(KEY.CHANGED))
end)
