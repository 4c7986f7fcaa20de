-- What a session takes with it when it moves out. `copying` describes the three functions.
-- Uses: records, sessions
local SESSION_KEYS = {
  KEY.SESSION_RUNS, KEY.ATTRIBUTES, KEY.CHECKPOINT_ORDER, KEY.CHECKPOINTS, KEY.BLOBS, KEY.SESSION_QUEUE, KEY.DELAYED,
}
local RUN_KEYS = {KEY.DETAILS, KEY.LABELS, KEY.EVENTS, KEY.REQUESTS, KEY.FOLLOWERS}

local function session_named(name)
  return fetch(KEY.SESSION, string.match(name, "(%S*) (%S*)"))
end

local function runs_of(session)
  local runs = {}
  for _, id in ipairs(call("ZRANGE", key_of(KEY.SESSION_RUNS, session), 0, -1)) do
    runs[#runs + 1] = fetch(KEY.RUN, session.tenant, id) or nil
  end
  return runs
end

local function keys_of(name)
  local session = session_named(name)
  if not session then return nil end
  local found = {records = {}, others = {}, children = {}}

  -- The index reads what it lacks from Redis.
  local function add(record, kind, formats)
    table.insert(found.records, string.format(record.format, record.tenant, record.id))
    for _, format in ipairs(formats) do table.insert(found.others, string.format(format, record.tenant, record.id)) end
    found.unready = found.unready or call("ZSCORE", key(KEY.CHANGED), kind .. " " .. name_of(record))
  end

  found.unready = session.revoked or call("ZSCORE", key(KEY.CHANGED), "all " .. name)
  found.busy = session.condemned or has_lost_parts(session)
  add(session, "session", SESSION_KEYS)
  for _, run in ipairs(runs_of(session)) do
    add(run, "run", RUN_KEYS)
    found.busy = found.busy or not is_final(run.state)
    for _, id in ipairs(run.children or {}) do
      local child = fetch(KEY.RUN, run.tenant, id)
      if child and (session_of(child) or {}).child then table.insert(found.children, run.tenant .. " " .. child.session) end
    end
  end
  return found
end

local function prepare_copy(name)
  local session = session_named(name)
  for _, run in ipairs(runs_of(session)) do
    if run.tools and not session.journal_may_move then
      session.journal_may_move = true
      call("SET", key_of(KEY.SESSION, session), cmsgpack.pack(session))
    end
  end
end

local function prepare_discard(name)
  local session = session_named(name)
  for _, kind in ipairs({"lease", "revoked", "condemned"}) do clear_timer(kind, session) end
  for _, run in ipairs(runs_of(session)) do
    for _, kind in ipairs({"start", "deadline", "budget"}) do clear_timer(kind, run) end
    call("ZREM", key(KEY.READY), name_of(run))
    call("ZREM", key(KEY.RUNS, run.tenant, run.state), run.id)
  end
end
