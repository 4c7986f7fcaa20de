-- Read, in each partition and from a score down, the newest members that are in `any` of some indexes, or in `all`.
-- Replies, for each partition: {{{score, member}, ...} newest first, the score below which it did not look or 0}
local function newest(name, highest, count)
  local flat = call("ZRANGE", name, highest, args.lowest, "BYSCORE", "REV", "LIMIT", 0, count, "WITHSCORES")
  local entries = {}
  for i = 1, #flat, 2 do entries[#entries + 1] = {tonumber(flat[i + 1]), flat[i]} end
  return entries
end

local function in_any(highest)
  local found = {}
  for _, index in ipairs(args.any) do
    for _, entry in ipairs(newest(key("%s", index), highest, args.count)) do found[#found + 1] = entry end
  end
  table.sort(found, function(one, other) return one[1] > other[1] end)
  return found, 0
end

-- The smallest index leads. The scan is bounded, since Redis serves nobody else meanwhile.
local function in_all(highest)
  local sets = {}
  for i, index in ipairs(args.all) do sets[i] = {name = key("%s", index), size = call("ZCARD", key("%s", index))} end
  table.sort(sets, function(one, other) return one.size < other.size end)
  local found = newest(sets[1].name, highest, args.depth)
  local floor = #found == args.depth and found[#found][1] or 0
  for i = 2, #sets do
    local members, kept = {}, {}
    for j, entry in ipairs(found) do members[j] = entry[2] end
    for j, score in ipairs(#found > 0 and call("ZMSCORE", sets[i].name, unpack(members)) or {}) do
      if score then kept[#kept + 1] = found[j] end
    end
    found = kept
  end
  return found, floor
end

return across(function(highest)
  local found, floor = (args.all and in_all or in_any)(highest)
  if #found < args.count then return {found, floor} end
  return {{unpack(found, 1, args.count)}, found[args.count][1]}
end)
