-- Read a tool's load and its breaker.
-- Replies: {permits held, calls waiting, failures, when the open breaker lets a call through or 0, the time}
local now = now_ms()
local failures, open_until = unpack(call("HMGET", key(KEY.LIMITER), "failures", "open_until"))
local function live(name) return call("ZCOUNT", key(name), "(" .. digits(now), "+inf") end
return {live(KEY.PERMITS), live(KEY.WAITERS), tonumber(failures) or 0, tonumber(open_until) or 0, now}
