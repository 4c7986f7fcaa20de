-- Look for a key on the shard that holds another. Changes nothing.
-- Replies: 1 | 0
return redis.call("EXISTS", ARGV[1])
