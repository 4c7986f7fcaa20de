-- The layout of a node, as `stepwell._wire.blobs` makes it.
local REF_SIZE = 16

local function payload_start(node)
  return 5 + REF_SIZE * struct.unpack(">I4", node)
end
