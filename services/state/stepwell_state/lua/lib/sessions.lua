-- A session's creation, owner, epoch, timers, TTL, checkpoints and attributes.

-- Any script that is told `only_user` replies {foreign}, and does nothing, if its session exists and is not that
-- user's.
if args.only_user then
  local session = fetch(KEY.SESSION, args.tenant, args.session)
  if session and session.user ~= args.only_user then return {"foreign"} end
end

local function has_leftover_keys(tenant, id)
  local parts = {KEY.CHECKPOINTS, KEY.BLOBS, KEY.SESSION_RUNS, KEY.ATTRIBUTES}
  for i, format in ipairs(parts) do parts[i] = key(format, tenant, id) end
  return call("HEXISTS", key(KEY.DIRECTORY), tenant .. " " .. id) == 1 or call("EXISTS", unpack(parts)) > 0
end

local function has_lost_parts(session)
  local parts = {key_of(KEY.CHECKPOINTS, session), key_of(KEY.CHECKPOINT_ORDER, session)}
  if session.stored and call("EXISTS", unpack(parts)) < #parts then return true end
  if session.has_blobs and call("EXISTS", key_of(KEY.BLOBS, session)) == 0 then return true end
  if session.has_attributes and call("EXISTS", key_of(KEY.ATTRIBUTES, session)) == 0 then return true end
  local first = call("LINDEX", key_of(KEY.SESSION_QUEUE, session), 0)
  return first and call("EXISTS", key(KEY.RUN, session.tenant, first)) == 0
end

-- Any script that is told `checks_parts` replies {damaged}, and does nothing, where it would otherwise take lost
-- data for data that never was.
if args.checks_parts then
  local session = fetch(KEY.SESSION, args.tenant, args.session)
  if session then
    if not session.condemned and has_lost_parts(session) then return {"damaged"} end
  elseif has_leftover_keys(args.tenant, args.session) then
    return {"damaged"}
  end
end

-- A TTL is {microseconds, whether it keeps the latest state}, or {} for none. `note_if_idle` must follow.
local function set_ttl(session, ttl)
  session.ttl, session.keeps_latest, session.swept = ttl[1], ttl[2] or nil, nil
  session.expires = session.ttl and not session.keeps_latest and now_us() + session.ttl or nil
end

local function ensure_session(tenant, id)
  local session = fetch(KEY.SESSION, tenant, id)
  if session then return session end
  call("HSET", key(KEY.DIRECTORY), tenant .. " " .. id, "")
  session = track_record(KEY.SESSION, tenant, id, {created = now_us(), bytes = 0})
  if args.default_ttl then set_ttl(session, args.default_ttl) end
  return session
end

-- Set a session's owner, unless it has one. The user "" is nobody, so that no end user can have the session.
local function set_owner_once(session, user)
  session.user = session.user or user
end

local function is_being_deleted(tenant, id)
  local session = fetch(KEY.SESSION, tenant, id)
  return session and session.condemned
end

local function raise_epoch(session)
  local epoch = call("HINCRBY", key(KEY.COUNTERS), "epoch", 1)
  -- The counter starts again if Redis loses it.
  if epoch <= (session.epoch or 0) then epoch = call("HINCRBY", key(KEY.COUNTERS), "epoch", session.epoch + 1 - epoch) end
  session.epoch = epoch
  session.held = nil
end

local function admit_writer(session, run_id)
  raise_epoch(session)
  session.previous = (session.stored or call("EXISTS", key_of(KEY.CHECKPOINTS, session)) == 1) and session.writer or nil
  session.writer, session.held, session.number = session.epoch, run_id, 0
end

local function set_timer(kind, record, due_ms)
  call("ZADD", key(KEY.TIMERS), due_ms, kind .. " " .. name_of(record))
end

local function clear_timer(kind, record)
  call("ZREM", key(KEY.TIMERS), kind .. " " .. name_of(record))
end

-- A child's session moves out, and is deleted, with that of its parent.
local function note_if_idle(session)
  if session.condemned or session.child then return end
  if call("EXISTS", key_of(KEY.SESSION_QUEUE, session), key_of(KEY.DELAYED, session)) == 0 then
    session.idle = now_us()
    if session.keeps_latest and session.swept ~= (session.revision or 0) then
      session.expires = session.idle + session.ttl
    end
    call("ZADD", key(KEY.IDLE), now_ms(), name_of(session))
  end
end

local function note_busy(session)
  session.idle = nil
  if session.keeps_latest then session.expires = nil end
  call("ZREM", key(KEY.IDLE), name_of(session))
end

local function note_new_state(session)
  session.revision, session.value_terms = (session.revision or 0) + 1, nil
end

-- A blob is {ref, node}, and a checkpoint is {path, part, whether the part has its header}.
local function store_checkpoints(session, new_blobs, new_checkpoints)
  local blobs = key_of(KEY.BLOBS, session)
  for _, blob in ipairs(new_blobs) do
    if call("HSETNX", blobs, blob[1], blob[2]) == 1 then session.bytes = session.bytes + #blob[1] + #blob[2] end
  end
  if #new_blobs > 0 then session.has_blobs = true end

  local checkpoints = key_of(KEY.CHECKPOINTS, session)
  for _, checkpoint in ipairs(new_checkpoints) do
    local path, part, listed = unpack(checkpoint)
    call("HSET", checkpoints, path, (call("HGET", checkpoints, path) or "") .. part)
    if listed then call("ZADD", key_of(KEY.CHECKPOINT_ORDER, session), 0, path) end
    session.stored = listed or session.stored
    session.bytes = session.bytes + #part
  end
  if #new_checkpoints > 0 then note_new_state(session) end
end

-- A change is {name, stored form}, or {name} to remove it.
local function write_attributes(session, changes, spare_pinned)
  local attributes = key_of(KEY.ATTRIBUTES, session)
  for _, change in ipairs(changes) do
    local before = call("HGET", attributes, change[1])
    if not (spare_pinned and string.sub(before or "", 1, 1) == "1") then
      if change[2] then call("HSET", attributes, change[1], change[2]) else call("HDEL", attributes, change[1]) end
    end
  end
  session.has_attributes = call("EXISTS", attributes) == 1 or nil
end

local function describe_session(session)
  local active = call("LINDEX", key_of(KEY.SESSION_QUEUE, session), 0) or nil
  local front = (active or session.last_run) and fetch(KEY.RUN, session.tenant, active or session.last_run)
  return cmsgpack.pack({
    id = session.id,
    record = session,
    attributes = call("HGETALL", key_of(KEY.ATTRIBUTES, session)),
    active = active,
    front = front and {state = front.state, updated = front.updated} or nil,
  })
end
