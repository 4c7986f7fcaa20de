-- Read the calls of a run, of a session, or of a run if it is in the session. Changes nothing.
-- Uses: fence, calls
-- Replies: a list of {entry, state, effect, created, approval, outcome?}, oldest first
local found = {}
for _, run in ipairs(args.run and {args.run} or call("LRANGE", key(KEY.RUNS, args.tenant, args.session), 0, -1)) do
  local session = call("HGET", calls_key(run), "session")
  if session and session == (args.session or session) then
    local fence, before = read_fence(session), #found
    local ordered = {}
    for _, field in ipairs(call("HKEYS", calls_key(run))) do
      local id = string.match(field, "^c:(.*)")
      if id then
        local record = read_call(run, id)
        local row = describe(run, id, record, fence)
        row[6] = args.outcomes and call("HGET", calls_key(run), "o:" .. id) or nil
        ordered[record.order] = row
      end
    end
    for order, row in ipairs(ordered) do found[before + order] = row end
  end
end
return found
