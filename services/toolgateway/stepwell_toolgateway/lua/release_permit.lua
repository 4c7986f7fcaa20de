-- Take a call out of its tool's line, or end its permit and count how it went. `health` is good, bad or absent.
-- Replies: released
local now, limiter, token = now_ms(), key(KEY.LIMITER), args.token
call("ZREM", key(KEY.LINE), token)
call("ZREM", key(KEY.WAITERS), token)
if not args.keep then call("ZREM", key(KEY.PERMITS), token) end

local began, probe, open_until, fastest = unpack(call("HMGET", limiter, "p:" .. token, "probe", "open_until", "fastest"))
if not began then return "released" end
call("HDEL", limiter, "p:" .. token)

if args.period then
  -- Whatever the call took beyond the tool's fastest may have passed before the tool saw it start.
  local took = now - began
  local delay = math.min(math.max(took - (tonumber(fastest) or 0), 0), args.period)
  call("ZADD", key(KEY.STARTS), "XX", digits(began + delay + args.period * 1.03), token)
  if args.health == "good" and took < (tonumber(fastest) or math.huge) then call("HSET", limiter, "fastest", took) end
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
