-- Forget the changes that the index has committed in a generation, but not those that have been made again since.
-- Uses: directory
-- Replies, for each partition: nil
return across(function(generation)
  confirm_generation(generation)
  call("ZREMRANGEBYSCORE", key(KEY.CHANGED), digits(generation), digits(generation))
end)
