-- Say that a partition's directory agrees with SQL. Its argument is {the `issued` that was read, SQL's generation},
-- and the stamp of `begin_rebuild` if it was rebuilt.
-- Uses: directory
-- Replies, for each partition: nil
return across(function(partition)
  args.issued = partition[1]
  if not is_still_out_of_step() then return false end
  if partition[3] and partition[3] ~= call("HGET", key(KEY.DIRECTORY), "rebuilding") then return false end
  go_on_if_full()
  call("HDEL", key(KEY.DIRECTORY), "rebuilding")
  local issued = math.max(now_us(), partition[1] + 1, partition[2])
  call("HSET", key(KEY.DIRECTORY), "issued", digits(issued), "confirmed", digits(partition[2]))
end)
