-- Migrate some of a tenant's sessions from format 1, which listed them in `sessions:TENANT`, listed runs in every state,
-- kept a session's idle time in IDLE alone, and had a timer for an ephemeral session.
-- Uses: records, hints, sessions, lifecycle, session_keys
-- Replies: how many
local tenant = args.tenant
local listed = call("ZPOPMIN", key("sessions:%s", tenant), args.count)
for i = 1, #listed, 2 do
  local name = tenant .. " " .. listed[i]
  call("HSET", key(KEY.DIRECTORY), name, "")
  note_change("all", name)
  local session = session_named(name)
  if session then
    local idle, discard = call("ZSCORE", key(KEY.IDLE), name), call("ZSCORE", key(KEY.TIMERS), "discard " .. name)
    clear_timer("discard", session)
    session.idle, session.discard = idle and 1000 * idle or nil, discard and 1000 * discard or nil
    session.newest = call("ZRANGE", key_of(KEY.SESSION_RUNS, session), -1, -1)[1]
    session.stored = call("EXISTS", key_of(KEY.CHECKPOINT_ORDER, session)) == 1 or nil
  end
end
save()
for state = RunState.QUEUED, RunState.CANCELLED do
  if not IS_LISTED[state] then call("UNLINK", key(KEY.RUNS, tenant, state)) end
end
call("HDEL", key(KEY.COUNTERS), "whole", "sessions:" .. tenant)
return #listed / 2
