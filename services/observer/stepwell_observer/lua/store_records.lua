-- Store what a stretch of the feed holds for one session, after forgetting the session if the stretch erased it.
-- A record's place is its position, so one that is delivered again changes nothing.
-- Uses: forget
-- Replies: the number of new records
if args.erased then forget_session() end

for shelf, nodes in pairs(args.shelves) do
  local blobs = key(KEY.BLOBS, args.tenant, args.session, shelf)
  for ref, node in pairs(nodes) do call("HSETNX", blobs, ref, node) end
  if shelf ~= "0" then
    local shelves = key(KEY.SHELVES, args.tenant, args.session)
    call("EXPIREAT", blobs, shelf)
    call("ZADD", shelves, shelf, shelf)
    call("EXPIREAT", shelves, call("ZRANGE", shelves, -1, -1)[1])
    call("ZREMRANGEBYSCORE", shelves, 0, math.floor(now_ms() / 1000) - 1)
  end
end

local added = 0
for run, records in pairs(args.runs) do
  call("SADD", key(KEY.RUNS, args.tenant, args.session), run)
  local trace = key(KEY.RECORDS, args.tenant, run)
  for position, record in pairs(records) do added = added + call("HSETNX", trace, position, record) end
end
return added
