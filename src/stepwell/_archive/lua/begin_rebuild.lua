-- Leave a stamp in a partition's directory, by which `finish_rebuild` knows that Redis has not lost it meanwhile.
-- Uses: directory
-- Replies, for each partition: the stamp, which replicas that rebuild at once share
return across(function()
  go_on_if_full()
  call("HSETNX", key(KEY.DIRECTORY), "rebuilding", digits(now_us()))
  return call("HGET", key(KEY.DIRECTORY), "rebuilding")
end)
