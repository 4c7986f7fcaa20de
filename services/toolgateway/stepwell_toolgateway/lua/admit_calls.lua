-- Put calls in a tool's wait queue, and give permits to those of the caller's that are far enough ahead.
-- `joining` has each new or returning call's token and head start; `ready` has the tokens of all the caller's calls.
-- Replies: {granted tokens, refused tokens, the breaker's remaining ms or -1 if the queue is full}
local now, limiter = now_ms(), key(KEY.LIMITER)
local queue, waiters, permits, starts = key(KEY.WAIT_QUEUE), key(KEY.WAITERS), key(KEY.PERMITS), key(KEY.STARTS)

local function leave(token)
  call("ZREM", queue, token)
  call("ZREM", waiters, token)
end

for _, token in ipairs(call("ZRANGEBYSCORE", waiters, 0, now)) do leave(token) end
for _, token in ipairs(call("ZRANGEBYSCORE", permits, 0, now)) do
  call("ZREM", permits, token)
  call("HDEL", limiter, "p:" .. token)
end
call("ZREMRANGEBYSCORE", starts, 0, now)

local granted, refused, ready, newcomers = {}, {}, {}, {}
for _, token in ipairs(args.ready) do ready[token] = true end
for _, one in ipairs(args.joining) do
  local token = one[1]
  if call("ZSCORE", permits, token) then
    granted[#granted + 1], ready[token] = token, nil
  else
    if call("ZADD", queue, "NX", digits(now_us() + #newcomers - 1000 * one[2]), token) == 1 then
      newcomers[#newcomers + 1] = token
    end
    call("ZADD", waiters, now + args.wait_ms, token)
  end
end

local open_until, probe, bucket, credit = unpack(call("HMGET", limiter, "open_until", "probe", "bucket", "credit"))
open_until = args.failures and tonumber(open_until)
if open_until and (now < open_until or (probe and call("ZSCORE", permits, probe))) then
  for token in pairs(ready) do
    refused[#refused + 1] = token
    leave(token)
  end
  return {granted, refused, math.max(open_until - now, 0)}
end

local room = open_until and 1 or 1000
if args.concurrency then room = math.min(room, args.concurrency - call("ZCARD", permits)) end
if args.burst then
  bucket = math.max(tonumber(bucket) or 0, now)
  room = math.min(room, math.floor(args.starts + args.burst - (bucket - now) * args.starts / args.period))
elseif args.starts then
  room = math.min(room, args.starts - call("ZCARD", starts))
end

for _, token in ipairs(room > 0 and call("ZRANGE", queue, 0, room - 1) or {}) do
  if ready[token] then
    granted[#granted + 1], ready[token] = token, nil
    leave(token)
    call("ZADD", permits, now + args.permit_ms, token)
    call("HSET", limiter, "p:" .. token, now)
    if open_until then call("HSET", limiter, "probe", token) end
    if args.burst then
      bucket = bucket + args.period / args.starts
      call("HSET", limiter, "bucket", string.format("%.3f", bucket))
    elseif args.starts then
      -- The tool sees the start some time after this. Until the call's end says how long at most, assume the worst,
      -- unless the tool is so slow that its end will come too late to say.
      local slow = (tonumber(credit) or 0) > 0.8 * args.period
      call("ZADD", starts, digits(now + args.period * (slow and 1.05 or 2)), token)
    end
  end
end

for index = #newcomers, 1, -1 do
  local token = newcomers[index]
  if ready[token] and call("ZCARD", queue) > args.max_waiting then
    refused[#refused + 1] = token
    leave(token)
  end
end
return {granted, refused, -1}
