-- Say when each partition is worth a sweep. It writes nothing, so an idle deployment leaves the disk alone.
-- Replies, for each partition: the milliseconds until then, which is 0 for now | nil
return across(function(cursor)
  return call("ZCOUNT", key(KEY.READY), cursor + 1, "+inf") > 0 and 0 or due_in(key(KEY.TIMERS))
end)
