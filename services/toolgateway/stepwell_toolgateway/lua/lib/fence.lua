-- A session's fence, which is the highest epoch that the gateway has seen of it, and where its journal is.
-- Uses: directory

-- A script that is told its `session` or its `run` replies as `elsewhere` says, and does nothing, unless that journal is
-- in Redis or does not exist. It replies {no_session} for a run of which Redis has no call, if it is not told more.
local journal_name
if args.session or args.run then
  local session = args.session or call("HGET", key(KEY.CALLS, args.tenant, args.run), "session")
  if not session then return {"no_session"} end
  journal_name = args.tenant .. " " .. session
  local place = elsewhere(journal_name)
  if place then return place end
end

local is_noted = false

-- Every change to a journal calls this. The pending approvals that a sweep expires are of sessions that cannot move.
local function note_journal_write()
  if is_noted or not journal_name then return end
  is_noted = true
  call("ZADD", key(KEY.IDLE), now_ms(), journal_name)
  note_write(journal_name)
end

local function read_fence(session)
  return tonumber(call("GET", key(KEY.FENCE, args.tenant, session))) or 0
end

local function write_fence(session, epoch, ...)
  note_journal_write()
  call("SET", key(KEY.FENCE, args.tenant, session), digits(epoch), ...)
end
