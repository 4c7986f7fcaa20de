-- What every script of every service starts with. Keys are built here, not passed in, which is safe on a cluster
-- because they all carry the hash tag of a key that is passed.
local args = cmsgpack.unpack(ARGV[1])
local call = redis.call

local prefix = KEYS[1]
local function key(format, ...)
  return prefix .. string.format(format, ...)
end

-- The body of a script for `Database.script_across`: visit each tag in turn, with its own argument.
local function across(visit)
  local replies, stem = {}, string.match(prefix, "^[^{]*{")
  for i, tag in ipairs(args.tags) do
    prefix = stem .. tag .. "}:"
    replies[i] = visit(args.each[i]) or false
  end
  return replies
end

local clock
local function now_us()
  if not clock then
    local time = call("TIME")
    clock = time[1] * 1000000 + time[2]
  end
  return clock
end

local function now_ms()
  return math.floor(now_us() / 1000)
end

-- Lua would print a time in microseconds with an exponent.
local function digits(number)
  return string.format("%.0f", number)
end

local function read_hash(name)
  local flat, hash = call("HGETALL", name), {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return #flat > 0 and hash or nil
end
