-- Count what the index lacks. It writes nothing.
-- Replies, for each partition: the count
return across(function()
  -- A partition that has lost its directory has lost this list too.
  return call("ZCARD", key(KEY.CHANGED)) + 1 - call("HEXISTS", key(KEY.DIRECTORY), "issued")
end)
