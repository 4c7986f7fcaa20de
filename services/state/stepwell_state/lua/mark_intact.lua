-- Accept each partition as it is now, so that a later eviction can be told from what never existed.
-- Replies, for each partition: nil
return across(function()
  local counters = key(KEY.COUNTERS)
  for _, field in ipairs(call("HKEYS", counters)) do
    local tenant = string.match(field, "^sessions:(.*)")
    if tenant and call("EXISTS", key(KEY.SESSIONS, tenant)) == 0 then call("HDEL", counters, field) end
  end
  -- A full Redis refuses this, and it takes the services to delete sessions.
  if call("HEXISTS", counters, "whole") == 0 then redis.pcall("HSET", counters, "whole", 1) end
end)
