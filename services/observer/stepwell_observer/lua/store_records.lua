-- Store what a stretch of the feed holds for one session, after forgetting the session if the stretch erased it.
-- A record's place is its position, so one that is delivered again changes nothing.
-- Uses: forget
-- Replies: the number of new records
-- Returns how many fields were new. Lua can unpack only so many values at once.
local function put_all(name, fields)
  local flat, added = {}, 0
  for field, value in pairs(fields) do flat[#flat + 1], flat[#flat + 2] = field, value end
  for first = 1, #flat, 1000 do added = added + call("HSET", name, unpack(flat, first, math.min(first + 999, #flat))) end
  return added
end

if args.erased then forget_session() end

for bucket, nodes in pairs(args.buckets) do
  local blobs = key(KEY.BLOBS, args.tenant, args.session, bucket)
  put_all(blobs, nodes)
  if bucket ~= "0" then
    local buckets = key(KEY.CONTENT_BUCKETS, args.tenant, args.session)
    call("EXPIREAT", blobs, bucket)
    call("ZADD", buckets, bucket, bucket)
    call("EXPIREAT", buckets, call("ZRANGE", buckets, -1, -1)[1])
    call("ZREMRANGEBYSCORE", buckets, 0, math.floor(now_ms() / 1000) - 1)
  end
end

local added = 0
for run, records in pairs(args.runs) do
  call("SADD", key(KEY.RUNS, args.tenant, args.session), run)
  added = added + put_all(key(KEY.RECORDS, args.tenant, run), records)
end
return added
