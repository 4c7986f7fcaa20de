-- Read the sessions and runs that the index lacks, under a new generation. A partition's argument is its stored one.
-- Uses: records, sessions, session_keys
-- Replies, for each partition: {generation, whether more remain, {change, ...}} packed | nil (out of step)
-- A change is {run | session | all, name, view}, or {lost, name}. `all` replaces a session's runs by those after it.
local size = 0

local function read_change(kind, name, changes)
  local function add(...)
    changes[#changes + 1] = {...}
    size = size + #(changes[#changes][3] or "")
  end

  local tenant, id = string.match(name, "(%S*) (%S*)")
  local run = kind == "run" and fetch(KEY.RUN, tenant, id)
  local session = run and session_of(run) or kind ~= "run" and session_named(name)
  if not session then
    if kind == "all" and has_leftover_keys(tenant, id) then add("lost", name) end
  elseif session.condemned then
    -- Its rows are about to be deleted, or have been.
  elseif run then
    add(kind, name, describe_run(run))
  else
    add(kind, name, describe_session(session))
    for _, one in ipairs(kind == "all" and runs_of(session) or {}) do add("run", name_of(one), describe_run(one)) end
  end
end

return across(function(stored)
  local generation, changes, taken = next_generation(stored), {}, 0
  if not generation then return false end
  -- Those that a replica has begun, and not finished, come first.
  local entries = call("ZRANGE", key(KEY.CHANGED), 0, args.count, "REV")
  while taken < math.min(#entries, args.count) and size < args.size do
    taken = taken + 1
    call("ZADD", key(KEY.CHANGED), digits(generation), entries[taken])
    local kind, name = string.match(entries[taken], "(%S*) (.*)")
    read_change(kind, name, changes)
  end
  return cmsgpack.pack({generation, taken < #entries, changes})
end)
