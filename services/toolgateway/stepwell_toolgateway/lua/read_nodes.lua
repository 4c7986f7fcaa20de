-- Read some of the nodes of a session's results. Changes nothing.
-- Uses: fence
-- Replies: {{node or nil, ...}}
local nodes = {}
for i, ref in ipairs(args.refs) do nodes[i] = call("HGET", key(KEY.NODES, args.tenant, args.session), ref) end
return {nodes}
