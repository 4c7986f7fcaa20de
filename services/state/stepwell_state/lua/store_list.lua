-- Read one page of the items whose paths lie between two bounds, which are written as ZRANGE BYLEX takes them.
-- Replies: {1 if items remain or else 0, {{path, record}, ...}}
local items, order = key(KEY.STORE_ITEMS, args.tenant), key(KEY.STORE_ORDER, args.tenant)

-- Going by rank makes a skip free, where LIMIT would walk over every item that it skips.
local first = call("ZCARD", order) - call("ZLEXCOUNT", order, args.low, "+") + args.skip
local left = call("ZLEXCOUNT", order, args.low, args.high) - args.skip
if left <= 0 then return {0, {}} end

local page, size = {}, 0
for _, path in ipairs(call("ZRANGE", order, first, first + math.min(left, args.count) - 1)) do
  local record = call("HGET", items, path)
  page[#page + 1] = {path, record}
  size = size + #record
  if size >= args.size then break end
end
return {#page < left and 1 or 0, page}
