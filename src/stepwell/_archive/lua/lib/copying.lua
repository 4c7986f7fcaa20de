-- Which sessions are due to move, and the reading of their keys.
--
-- Each service has a library `session_keys`, with three functions of a session's name:
--   keys_of          nil unless it is live; else {records, others, children, busy, unready}. `records` are its string
--                    keys and `others` the rest, without the prefix. `children` are sessions that move with it. One
--                    that is `busy` is looked at again after `retention.hot`, and one that is `unready` at the next pass
--   prepare_copy     runs before the session is copied
--   prepare_discard  runs before a later copy takes the session's place, after a restore
-- Uses: directory, session_keys

-- Past this share of `maxmemory`, a session moves as soon as it is idle. New runs are refused at nine tenths.
local PRESSURE = 0.7
-- For this long after a mover's last sign of life, no other takes its session.
local LEASE_MS = 10000

local under_pressure

-- The sessions whose scores are this or less are due.
local function idle_cutoff()
  if under_pressure == nil then
    local info = call("INFO", "memory")
    local limit = tonumber(string.match(info, "\nmaxmemory:(%d+)"))
    under_pressure = limit > 0 and tonumber(string.match(info, "\nused_memory:(%d+)")) > PRESSURE * limit
  end
  return now_ms() - (under_pressure and 0 or args.hot_ms)
end

local function lease_move(name)
  call("ZADD", key(KEY.IDLE), "XX", now_ms() + LEASE_MS, name)
end

local function is_unchanged(members, version)
  for _, name in ipairs(members) do
    if call("HGET", key(KEY.MOVING), name) ~= digits(version) then return false end
  end
  return true
end

local function free_keys(names)
  for _, name in ipairs(names) do call("UNLINK", prefix .. name) end
end

local function mark_archived(name, version)
  leave_directory(name)
  call("HSET", key(KEY.DIRECTORY), marker_of(name), digits(version))
end

local SCANS = {hash = "HSCAN", set = "SSCAN", zset = "ZSCAN"}
local AT_ONCE = 64

-- Read about `args.size` bytes of some keys, from a position that is {index of the key, cursor}.
-- Returns the fragments, each {key, type, expiry in ms or 0, cursor, values}, and the next position unless that is all.
local function read_fragments(names, position)
  local fragments, size, index, cursor = {}, 0, position[1], position[2]
  while names[index] and size < args.size do
    local name, following = prefix .. names[index], "0"
    local kind = call("TYPE", name).ok
    if kind ~= "none" then
      local values
      if kind == "list" then
        values = call("LRANGE", name, cursor, cursor + AT_ONCE - 1)
        if #values == AT_ONCE then following = digits(cursor + AT_ONCE) end
      else
        following, values = unpack(call(SCANS[kind], name, cursor, "COUNT", AT_ONCE))
      end
      local lifetime = call("PTTL", name)
      fragments[#fragments + 1] = {names[index], kind, lifetime >= 0 and now_ms() + lifetime or 0, cursor, values}
      for _, value in ipairs(values) do size = size + #value end
    end
    if following == "0" then index = index + 1 end
    cursor = following
  end
  return fragments, names[index] and {index, cursor} or false
end
