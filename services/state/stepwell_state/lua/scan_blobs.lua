-- Read some of a session's blobs without their payloads, which a collection has no use for.
-- Uses: records, nodes
-- Replies: {the next cursor, {ref, node, ref, node, ...}}
local reply = call("HSCAN", key(KEY.BLOBS, args.tenant, args.session), args.cursor, "COUNT", args.count)
local page = reply[2]
for i = 2, #page, 2 do page[i] = string.sub(page[i], 1, payload_start(page[i]) - 1) end
return reply
