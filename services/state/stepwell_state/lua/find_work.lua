-- Say which partitions are worth a sweep. It writes nothing, so an idle deployment leaves the disk alone.
-- Replies, for each partition: 1 | nil
local now = digits(now_ms())
local idle_since = args.idle_ms and digits(now_ms() - args.idle_ms)

return across(function(cursor)
  return call("ZCOUNT", key(KEY.READY), cursor + 1, "+inf") > 0
    or call("ZCOUNT", key(KEY.TIMERS), "-inf", now) > 0
    or (idle_since and call("ZCOUNT", key(KEY.IDLE), "-inf", idle_since) > 0)
end)
