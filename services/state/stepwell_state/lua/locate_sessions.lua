-- Say where each of a partition's sessions is. It writes nothing.
-- Uses: records
-- Replies, for each partition and name: busy | idle | archived | unspecified (there is no such session)
local function locate(name)
  local session = fetch(KEY.SESSION, string.match(name, "(%S*) (%S*)"))
  if session then return call("EXISTS", key_of(KEY.SESSION_QUEUE, session)) == 1 and "busy" or "idle" end
  local place = elsewhere(name)
  -- A partition that has yet to be rebuilt is asked again soon.
  return not place and "unspecified" or place[1] == "archived" and "archived" or "idle"
end

return across(function(names)
  local places = {}
  for i, name in ipairs(names) do places[i] = locate(name) end
  return places
end)
