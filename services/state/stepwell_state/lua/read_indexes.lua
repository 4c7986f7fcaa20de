-- Read the newest members of some indexes in each partition, from a score down.
-- Replies, for each partition: {{score, member}, ...}, newest first
return across(function(highest)
  local found = {}
  for _, index in ipairs(args.indexes) do
    local name = key("%s", index)
    local flat = call("ZRANGE", name, highest, "-inf", "BYSCORE", "REV", "LIMIT", 0, args.count, "WITHSCORES")
    for i = 1, #flat, 2 do found[#found + 1] = {tonumber(flat[i + 1]), flat[i]} end
  end
  table.sort(found, function(one, other) return one[1] > other[1] end)
  return {unpack(found, 1, math.min(#found, args.count))}
end)
