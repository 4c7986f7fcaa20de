-- Take a call out of its tool's wait queue, or end its permit and count how it went. `health` is good, bad or absent.
-- Replies: released
local now, limiter, token = now_ms(), key(KEY.LIMITER), args.token
call("ZREM", key(KEY.WAIT_QUEUE), token)
call("ZREM", key(KEY.WAITERS), token)
if not args.keep then call("ZREM", key(KEY.PERMITS), token) end

local began, probe, open_until, fastest, credit =
  unpack(call("HMGET", limiter, "p:" .. token, "probe", "open_until", "fastest", "credit"))
if not began then return "released" end
call("HDEL", limiter, "p:" .. token)

if args.period then
  -- The tool saw the start no later than now. A tool that is always slow is credited with most of its fastest time,
  -- or it would get far less than its rate.
  local took = now - began
  local delay = math.min(math.max(took - (tonumber(credit) or 0), 0), args.period)
  call("ZADD", key(KEY.STARTS), "XX", digits(began + delay + args.period * (credit and 1.05 or 1.005)), token)
  if args.health == "good" then
    fastest = math.min(took, tonumber(fastest) or took)
    call("HSET", limiter, "fastest", fastest)
    if call("HINCRBY", limiter, "samples", 1) >= 20 and fastest > args.period / 4 then
      call("HSET", limiter, "credit", digits(0.8 * fastest))
    else
      call("HDEL", limiter, "credit")
    end
  end
end

-- While the breaker is open, only its probe has news.
if args.failures and args.health and (not open_until or probe == token) then
  if args.health == "good" then
    call("HDEL", limiter, "failures", "open_until", "probe")
  elseif call("HINCRBY", limiter, "failures", 1) >= args.failures then
    call("HSET", limiter, "open_until", digits(now + args.cooldown))
    call("HDEL", limiter, "probe")
  end
end
return "released"
