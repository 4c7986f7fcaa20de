-- Messages for other services, recorded in the same script as the change that calls for them.
-- A message is its kind and its escaped parts, joined by colons.
local function post(...)
  call("HSET", key(KEY.OUTBOX), table.concat({...}, ":"), digits(now_us()))
end

local function withdraw(...)
  call("HDEL", key(KEY.OUTBOX), table.concat({...}, ":"))
end
