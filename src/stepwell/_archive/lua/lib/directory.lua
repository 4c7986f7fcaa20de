-- Where a partition's sessions are, and the generations that order its writes to SQL.
local function marker_of(name)
  return string.sub(redis.sha1hex(name), 1, 20)
end

-- A missing key does not mean that a session never existed. This returns what a script must reply, before it does
-- anything, if the session is archived or may be. `Archive.follow` acts on it.
local function elsewhere(name)
  local version, issued = unpack(call("HMGET", key(KEY.DIRECTORY), marker_of(name), "issued"))
  if version then return {"archived", version, name} end
  if not issued then return {"out_of_step"} end
end

-- Every script that changes a session calls this, which spoils a copy that is being made of it.
local function note_write(name)
  call("HDEL", key(KEY.MOVING), name)
end

local function leave_directory(name)
  call("HDEL", key(KEY.DIRECTORY), name)
  call("ZREM", key(KEY.IDLE), name)
  note_write(name)
end

local function read_generations()
  local issued, confirmed = unpack(call("HMGET", key(KEY.DIRECTORY), "issued", "confirmed"))
  return tonumber(issued), tonumber(confirmed)
end

-- Return a number that is later than any before it, or nil if one store has gone back in time. `stored` is the
-- partition's generation in SQL. Generations follow the clock, so that those of two deployments do not look alike.
local function next_generation(stored)
  local issued, confirmed = read_generations()
  if not issued or issued < stored or confirmed > stored then return nil end
  go_on_if_full()
  local generation = math.max(now_us(), issued + 1)
  call("HSET", key(KEY.DIRECTORY), "issued", digits(generation))
  return generation
end

local function confirm_generation(generation)
  local issued, confirmed = read_generations()
  go_on_if_full()
  if issued and confirmed < generation and generation <= issued then
    call("HSET", key(KEY.DIRECTORY), "confirmed", digits(generation))
  end
end

-- Whether nobody has finished rebuilding the directory since `args.issued` was read.
local function is_still_out_of_step()
  return (read_generations() or 0) == args.issued
end
