-- Record how the try that holds the token ended, unless the call's outcome is known.
-- Uses: fence, calls, outbox
-- Replies: recorded | ignored | posted (the run may be waiting for this, and the outbox will wake it)
--   | forgotten (the journal has no such call)
local run, id = args.run, args.id
local record = read_call(run, id)
if not record then return "forgotten" end
if args.cached then
  local index, cache_key, lifetime_ms = key(KEY.CACHED_BY, args.tenant, args.session), unpack(args.cached)
  call("ZREMRANGEBYSCORE", index, "-inf", now_ms())
  call("ZADD", index, now_ms() + lifetime_ms, cache_key)
  for _, condition in ipairs({"NX", "GT"}) do call("PEXPIRE", index, lifetime_ms, condition) end
end
if record.token ~= args.token then return "ignored" end

local fence = read_fence(args.session)
local unended = record.state == ToolCallState.RUNNING or record.state == ToolCallState.UNKNOWN
-- A report of a cut-off can lose the race with the real outcome, and its sender pauses the run all the same.
local awaited = is_open(record, fence)
  or (not unended and args.state == ToolCallState.UNKNOWN and record.effect == ToolEffect.WRITE)
if unended then
  local changes = args.state == ToolCallState.RUNNING and {delegates = true} or {state = args.state}
  -- A failure that no call inside it accounts for is its own.
  if args.unhealthy then changes.delegates = false end
  change_call(run, id, record, changes)
  for _, node in ipairs(args.nodes) do call("HSETNX", key(KEY.NODES, args.tenant, args.session), unpack(node)) end
  if args.outcome then call("HSET", calls_key(run), "o:" .. id, args.outcome) end
  if args.full then call("HSET", calls_key(run), "f:" .. id, args.full) end
end
if awaited and not any_open(run, fence) then
  post("wake", args.tenant, run)
  return "posted"
end
return unended and "recorded" or "ignored"
