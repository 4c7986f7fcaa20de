-- Turn a session whose copy SQL has lost into a live one with no keys, so that it can be deleted.
-- Uses: directory
-- Replies: nil
go_on_if_full()
if call("HGET", key(KEY.DIRECTORY), marker_of(args.name)) == digits(args.version) then
  call("HDEL", key(KEY.DIRECTORY), marker_of(args.name))
  call("HSET", key(KEY.DIRECTORY), args.name, "")
end
return false
