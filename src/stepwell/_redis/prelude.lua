-- What every script of every service starts with. Keys are built here, not passed in, which is safe on a cluster
-- because they all carry the hash tag of a key that is passed.
local args = cmsgpack.unpack(ARGV[1])
local call = redis.call

local prefix = KEYS[1]
local function key(format, ...)
  return prefix .. string.format(format, ...)
end

-- Lua would print a time in microseconds with an exponent.
local function digits(number)
  return string.format("%.0f", number)
end

-- Scripts that poll many tags leave the disk alone, unless they set timers.
local clock, system_clock, marks_time = nil, nil, true

-- The body of a script for `Database.script_across`: visit each tag in turn, with its own argument.
local function across(visit, sets_timers)
  local replies, stem = {}, string.match(prefix, "^[^{]*{")
  for i, tag in ipairs(args.tags) do
    prefix, clock, marks_time = stem .. tag .. "}:", nil, sets_timers
    replies[i] = visit(args.each[i]) or false
  end
  return replies
end

-- A tag's time does not go back, or each of its leases and permits would last that much longer. Its key `clock` holds
-- the time of its last use, to the second. After a step back it also holds where the step led, on the system's clock
-- and on this one, which then runs a tenth slow until the two meet.
local SLEW, MARK_US, KEPT_MS = 0.9, 1000000, 600000

local function now_us()
  if clock then return clock end
  if not system_clock then
    local time = call("TIME")
    system_clock = time[1] * 1000000 + time[2]
  end
  local stored = call("GET", key("clock"))
  local mark, system_then, then_ = unpack(stored and cmsgpack.unpack(stored) or {0})
  clock = math.max(system_clock, system_then and math.floor(then_ + SLEW * (system_clock - system_then)) or 0)
  local has_stepped = clock < mark
  if has_stepped then clock, system_then, then_ = mark + MARK_US, system_clock, mark + MARK_US end
  if has_stepped or (marks_time and clock >= mark + MARK_US) then
    local slewing_ms = math.ceil((clock - system_clock) / (1 - SLEW) / 1000)
    -- A full Redis refuses this, and must still run the scripts that free memory.
    redis.pcall("SET", key("clock"), cmsgpack.pack({clock, system_then, then_}), "PX", digits(KEPT_MS + slewing_ms))
  end
  return clock
end

local function now_ms()
  return math.floor(now_us() / 1000)
end

-- The milliseconds until the lowest score of a sorted set of times, which is 0 once it is due, or nil with no member.
local function due_in(name, now)
  local first = call("ZRANGE", name, 0, 0, "WITHSCORES")[2]
  return first and math.max(math.ceil(first - (now or now_ms)()), 0)
end

local function read_hash(name)
  local flat, hash = call("HGETALL", name), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return #flat > 0 and hash or nil
end

-- A Redis that is out of memory refuses a script's first write if that could take more, and none after it. This is for
-- the scripts whose work leads to memory being freed.
local function go_on_if_full()
  call("DEL", key("nothing"))
end
