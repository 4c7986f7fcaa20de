-- A session's creation, owner, epoch, timers and attributes.

-- Any script that is told `only_user` replies {foreign}, and does nothing, if its session exists and is not that
-- user's.
if args.only_user then
  local session = fetch(KEY.SESSION, args.tenant, args.session)
  if session and session.user ~= args.only_user then return {"foreign"} end
end

local function has_leftover_keys(tenant, id)
  local parts = {KEY.CHECKPOINTS, KEY.BLOBS, KEY.SESSION_RUNS, KEY.ATTRIBUTES}
  for i, format in ipairs(parts) do parts[i] = key(format, tenant, id) end
  return call("ZSCORE", key(KEY.SESSIONS, tenant), id) or call("EXISTS", unpack(parts)) > 0
end

-- Whether a session could have been evicted without a trace, together with the index that would show it.
local function may_have_been_evicted(tenant)
  local whole, indexed = unpack(call("HMGET", key(KEY.COUNTERS), "whole", "sessions:" .. tenant))
  if whole and not (indexed and call("EXISTS", key(KEY.SESSIONS, tenant)) == 0) then return false end
  return string.match(call("INFO", "stats"), "\nevicted_keys:(%d+)") ~= "0"
end

local function has_lost_parts(session)
  local parts = {key_of(KEY.CHECKPOINTS, session), key_of(KEY.CHECKPOINT_ORDER, session)}
  if session.stored and call("EXISTS", unpack(parts)) < #parts then return true end
  if session.has_blobs and call("EXISTS", key_of(KEY.BLOBS, session)) == 0 then return true end
  if session.has_attributes and call("EXISTS", key_of(KEY.ATTRIBUTES, session)) == 0 then return true end
  local first = call("LINDEX", key_of(KEY.SESSION_QUEUE, session), 0)
  return first and call("EXISTS", key(KEY.RUN, session.tenant, first)) == 0
end

-- Any script that is told `checks_parts` replies {damaged} or {doubtful}, and does nothing, where it would otherwise
-- take lost data for data that never was.
if args.checks_parts then
  local session = fetch(KEY.SESSION, args.tenant, args.session)
  if session then
    if not session.condemned and has_lost_parts(session) then return {"damaged"} end
  elseif has_leftover_keys(args.tenant, args.session) then
    return {"damaged"}
  elseif may_have_been_evicted(args.tenant) then
    return {"doubtful"}
  end
end

-- A record's user is not escaped, and may hold a brace.
local function owned_key(session)
  return key(KEY.USER_SESSIONS, session.tenant, redis.sha1hex(session.user or ""))
end

local function ensure_session(tenant, id)
  local session = fetch(KEY.SESSION, tenant, id)
  if session then return session end
  call("ZADD", key(KEY.SESSIONS, tenant), now_us(), id)
  call("HSETNX", key(KEY.COUNTERS), "sessions:" .. tenant, 1)
  return track_record(KEY.SESSION, tenant, id, {created = now_us(), bytes = 0})
end

-- Set a session's owner, unless it has one. The user "" is nobody, so that no end user can have the session.
local function set_owner_once(session, user)
  if session.user then return end
  session.user = user
  if user ~= "" then call("ZADD", owned_key(session), session.created, session.id) end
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

-- The index is kept whether or not there is an idle lifetime, so that a change of that setting applies to every
-- session.
local function index_if_idle(session)
  if session.condemned or session.child then return end
  if call("EXISTS", key_of(KEY.SESSION_QUEUE, session), key_of(KEY.DELAYED, session)) == 0 then
    call("ZADD", key(KEY.IDLE), now_ms(), name_of(session))
  end
end

-- Searches find a session by its short attributes.
local function index_attribute(session, name, stored, present)
  if not stored or #stored > 129 then return end
  local hash = redis.sha1hex(name .. "\0" .. string.sub(stored, 2))
  local index = key(KEY.SESSIONS_WITH, session.tenant, string.sub(hash, 1, 20))
  if present then call("ZADD", index, session.created, session.id) else call("ZREM", index, session.id) end
end

-- A change is {name, stored form}, or {name} to remove it.
local function write_attributes(session, changes, spare_pinned)
  local attributes = key_of(KEY.ATTRIBUTES, session)
  for _, change in ipairs(changes) do
    local before = call("HGET", attributes, change[1])
    if not (spare_pinned and string.sub(before or "", 1, 1) == "1") then
      index_attribute(session, change[1], before, false)
      index_attribute(session, change[1], change[2], true)
      if change[2] then call("HSET", attributes, change[1], change[2]) else call("HDEL", attributes, change[1]) end
    end
  end
  session.has_attributes = call("EXISTS", attributes) == 1 or nil
end

local function describe_session(session)
  return cmsgpack.pack({
    id = session.id,
    record = session,
    attributes = call("HGETALL", key_of(KEY.ATTRIBUTES, session)),
    active = call("LINDEX", key_of(KEY.SESSION_QUEUE, session), 0) or nil,
  })
end
