-- Read blobs and, breadth first, those that they lead to, until the page is full.
-- Uses: records, nodes
-- Replies: {ref, node, ref, node, ...}
local blobs = key(KEY.BLOBS, args.tenant, args.session)
local wanted, seen, page, size = args.refs, {}, {}, 0
local i = 1
while wanted[i] and #page < 2 * args.count and size < args.size do
  local ref = wanted[i]
  local node = not seen[ref] and call("HGET", blobs, ref)
  seen[ref], i = true, i + 1
  if node then
    page[#page + 1] = ref
    page[#page + 1] = node
    size = size + #node
    for start = 5, payload_start(node) - 1, REF_SIZE do
      wanted[#wanted + 1] = string.sub(node, start, start + REF_SIZE - 1)
    end
  end
end
return page
