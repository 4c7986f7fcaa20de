-- Load some pages of a copy and, with its `records`, make its sessions live. Nothing sees the pages before that.
-- Uses: copying
-- Replies: loaded | live | superseded (its marker is gone, or names another copy) | incomplete (load it all again)
if call("HGET", key(KEY.DIRECTORY), marker_of(args.name)) ~= digits(args.version) then return "superseded" end

-- What a mover that has died leaves behind expires.
local STAGED_MS = 3600000
-- So that the request which wants the session gets to it, even under memory pressure.
local GRACE_MS = 2000
local WRITES = {hash = "HSET", set = "SADD", zset = "ZADD", list = "RPUSH"}
local LENGTHS = {hash = "HLEN", set = "SCARD", zset = "ZCARD", list = "LLEN"}

if args.deletes then go_on_if_full() end
for _, page in ipairs(args.pages) do
  for _, fragment in ipairs(cmsgpack.unpack(page)) do
    local name, kind, cursor, values = prefix .. fragment[1], fragment[2], fragment[4], fragment[5]
    if kind == "zset" then
      for i = 1, #values, 2 do values[i], values[i + 1] = values[i + 1], values[i] end
    end
    -- Two replicas can load the same copy side by side.
    if kind ~= "list" or call("LLEN", name) == tonumber(cursor) then
      for first = 1, #values, 1000 do call(WRITES[kind], name, unpack(values, first, math.min(first + 999, #values))) end
    end
    call("PEXPIRE", name, STAGED_MS)
  end
end
if not args.records then return "loaded" end

-- Each of `others` is {key, type, length, expiry}.
for _, other in ipairs(args.others) do
  local lasts = other[4] == 0 or other[4] > now_ms()
  if lasts and call(LENGTHS[other[2]], prefix .. other[1]) ~= other[3] then
    for _, each in ipairs(args.others) do call("UNLINK", prefix .. each[1]) end
    return "incomplete"
  end
end
for _, other in ipairs(args.others) do
  if other[4] == 0 then call("PERSIST", prefix .. other[1]) else call("PEXPIREAT", prefix .. other[1], digits(other[4])) end
end
for name, record in pairs(args.records) do call("SET", prefix .. name, record) end
for _, name in ipairs(args.members) do
  if call("HDEL", key(KEY.DIRECTORY), marker_of(name)) == 1 then
    call("HSET", key(KEY.DIRECTORY), name, "")
  else
    -- It was deleted after this copy of its family was made, which has come back since Redis was lost.
    local deleted = keys_of(name)
    free_keys(deleted.records)
    free_keys(deleted.others)
  end
end
call("ZADD", key(KEY.IDLE), now_ms() + GRACE_MS, args.members[1])
return "live"
