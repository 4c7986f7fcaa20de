-- Say which partitions are worth a sweep. It writes nothing, so an idle deployment leaves the disk alone.
-- Replies, for each partition: 1 | nil
return across(function(cursor)
  return call("ZCOUNT", key(KEY.READY), cursor + 1, "+inf") > 0
    or call("ZCOUNT", key(KEY.TIMERS), "-inf", digits(now_ms())) > 0
end)
