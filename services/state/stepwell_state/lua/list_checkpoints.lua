-- Read a page of a session's checkpoints, downwards between two bounds, written as ZRANGE BYLEX takes them.
-- Uses: records, sessions
-- Replies: {1 if more remain or else 0, {{path, parts}, ...}}
local checkpoints = key(KEY.CHECKPOINTS, args.tenant, args.session)
local order = key(KEY.CHECKPOINT_ORDER, args.tenant, args.session)
local page, size = {}, 0
for _, path in ipairs(call("ZRANGE", order, args.high, args.low, "BYLEX", "REV", "LIMIT", 0, args.count + 1)) do
  if #page == args.count or size >= args.size then return {1, page} end
  local parts = call("HGET", checkpoints, path)
  page[#page + 1], size = {path, parts}, size + #parts
end
return {0, page}
