-- Mark as archived, and free, each family whose copy SQL has committed, unless it has changed since the copy began.
-- A partition's argument is {version, {{members, keys}, ...}}.
-- Uses: copying
-- Replies, for each partition: how many sessions have moved
return across(function(partition)
  local version, families, moved = partition[1], partition[2], 0
  confirm_generation(version)
  for _, family in ipairs(families) do
    local members, names = unpack(family)
    if is_unchanged(members, version) then
      for _, name in ipairs(members) do mark_archived(name, version) end
      free_keys(names)
      moved = moved + #members
    end
  end
  return moved
end)
