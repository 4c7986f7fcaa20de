-- Read each partition's generations. It writes nothing.
-- Uses: directory
-- Replies, for each partition: {issued, confirmed}, which are 0 if it has no directory
return across(function()
  local issued, confirmed = read_generations()
  return {issued or 0, confirmed or 0}
end)
