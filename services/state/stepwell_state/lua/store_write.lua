-- Put and delete a tenant's items, and keep the list of the namespaces that hold any.
-- A record is its two times, each followed by a space, then the value. A write with no value deletes.
-- Replies: written
local items, order = key(KEY.STORE_ITEMS, args.tenant), key(KEY.STORE_ORDER, args.tenant)
local namespaces = key(KEY.STORE_NAMESPACES, args.tenant)
local now = digits(now_us())

for _, write in ipairs(args.writes) do
  if write.value then
    local created = string.match(call("HGET", items, write.path) or now, "^%d+")
    call("HSET", items, write.path, created .. " " .. now .. " " .. write.value)
    call("ZADD", order, 0, write.path)
    call("ZADD", namespaces, 0, write.namespace)
  else
    call("HDEL", items, write.path)
    call("ZREM", order, write.path)
    if call("ZLEXCOUNT", order, "[" .. write.namespace .. "\0", "(" .. write.namespace .. "\1") == 0 then
      call("ZREM", namespaces, write.namespace)
    end
  end
end
return "written"
