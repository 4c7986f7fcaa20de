-- Read some sessions of each partition.
-- Uses: records, sessions
-- Replies, for each partition: {session or nil, ...}
return across(function(ids)
  local sessions = {}
  for i, id in ipairs(ids) do
    local session = fetch(KEY.SESSION, args.tenant, id)
    sessions[i] = session and describe_session(session)
  end
  return sessions
end)
