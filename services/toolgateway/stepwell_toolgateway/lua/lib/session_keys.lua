-- What a session's journal takes with it when it moves out. `copying` describes the three functions.
-- Uses: fence, calls, outbox, approvals
local function runs_of(name)
  local session
  args.tenant, session = string.match(name, "(%S*) (%S*)")
  return call("LRANGE", key(KEY.RUNS, args.tenant, session), 0, -1), session
end

local function keys_of(name)
  local runs, session = runs_of(name)
  local fence = string.format(KEY.FENCE, args.tenant, session)
  -- A fence that expires is all that is left of a deleted session.
  local records = call("PTTL", prefix .. fence) == -1 and {fence} or {}
  if #records == 0 and #runs == 0 then return nil end
  local others = {string.format(KEY.RUNS, args.tenant, session), string.format(KEY.NODES, args.tenant, session)}
  for _, run in ipairs(runs) do
    table.insert(others, string.format(KEY.CALLS, args.tenant, run))
    table.insert(others, string.format(KEY.PENDING, args.tenant, run))
  end
  return {records = records, others = others, children = {}}
end

local function each_awaiting(name, act)
  for _, run in ipairs((runs_of(name))) do
    for _, id in ipairs(call("SMEMBERS", key(KEY.PENDING, args.tenant, run))) do
      local record = read_call(run, id)
      if is_awaiting(record) then act(run, id, record) end
    end
  end
end

-- The session's runs have ended, so nobody can approve their calls. A retry asks again.
local function prepare_copy(name)
  each_awaiting(name, function(run, id, record) decide(run, id, record, args.void) end)
end

local function prepare_discard(name)
  each_awaiting(name, unlist_approval)
end
