-- A session's fence: the highest epoch that the gateway has seen of it.
local function read_fence(session)
  return tonumber(call("GET", key(KEY.FENCE, args.tenant, session))) or 0
end

local function write_fence(session, epoch, ...)
  call("SET", key(KEY.FENCE, args.tenant, session), digits(epoch), ...)
end
