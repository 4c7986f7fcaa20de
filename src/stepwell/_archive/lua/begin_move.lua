-- Begin to copy the sessions that are still due, each with its family, and put others off.
-- A partition's argument has `stored`, its generation in SQL, and `sessions`: each {name, milliseconds}, where 0 moves
-- it now, more puts it off, and less takes it off the list.
-- Uses: copying
-- Replies, for each partition: {version, {copy, ...}} packed | nil (out of step). A copy has its `members`, its
--   `records` as pairs, the names of its `others`, their first `fragments`, and the `position` of the rest.
local function family_of(root)
  local family = {members = {}, records = {}, others = {}}
  local names, i = {root}, 1
  while names[i] do
    local found = keys_of(names[i])
    if found then
      table.insert(family.members, names[i])
      for _, name in ipairs(found.records) do table.insert(family.records, name) end
      for _, name in ipairs(found.others) do table.insert(family.others, name) end
      for _, name in ipairs(found.children) do table.insert(names, name) end
      family.busy, family.unready = family.busy or found.busy, family.unready or found.unready
    end
    i = i + 1
  end
  return family
end

local function begin_copy(family, version)
  for _, name in ipairs(family.members) do
    prepare_copy(name)
    call("HSET", key(KEY.MOVING), name, digits(version))
  end
  lease_move(family.members[1])
  for i, name in ipairs(family.records) do family.records[i] = {name, call("GET", prefix .. name)} end
  family.fragments, family.position = read_fragments(family.others, {1, "0"})
  return family
end

return across(function(partition)
  local version, copies = next_generation(partition.stored), {}
  if not version then return false end
  for _, session in ipairs(partition.sessions) do
    local name, delay_ms = unpack(session)
    if (tonumber(call("ZSCORE", key(KEY.IDLE), name)) or math.huge) <= idle_cutoff() then
      local family = delay_ms == 0 and family_of(name)
      if delay_ms > 0 then
        call("ZADD", key(KEY.IDLE), idle_cutoff() + delay_ms, name)
      elseif not family or #family.members == 0 then
        call("ZREM", key(KEY.IDLE), name)
      elseif family.busy then
        call("ZADD", key(KEY.IDLE), now_ms(), name)
      elseif not family.unready then
        copies[#copies + 1] = begin_copy(family, version)
      end
    end
  end
  return cmsgpack.pack({version, copies})
end)
