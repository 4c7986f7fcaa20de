-- Store a tenant's tool, or remove it if the definition is empty.
-- Replies: written | full
local registry = key(KEY.REGISTRY)
if args.definition == "" then
  call("HDEL", registry, args.name)
elseif call("HLEN", registry) > args.limit and call("HEXISTS", registry, args.name) == 0 then
  return "full"
else
  call("HSET", registry, args.name, args.definition)
end
call("HSET", registry, "", args.version)
if call("HLEN", registry) == 1 then call("DEL", registry) end
return "written"
