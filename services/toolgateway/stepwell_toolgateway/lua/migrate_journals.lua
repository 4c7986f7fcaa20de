-- Have a journal of format 1 move out when its time comes. That format kept no list of them.
-- Replies: nil
go_on_if_full()
for _, name in ipairs(args.names) do
  if call("PTTL", key(KEY.FENCE, string.match(name, "(%S*) (%S*)"))) == -1 then call("ZADD", key(KEY.IDLE), "NX", 0, name) end
end
return false
