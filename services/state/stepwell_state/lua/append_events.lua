-- Store commits that hold only events. Each is {tenant, session, epoch, run, number, events}.
-- It leaves alone any that `commit.lua` would refuse, or has more to say about. It marks nothing as changed, since
-- the index holds no events, and a session that is held is not moving out.
-- Uses: records, hints, sessions, lifecycle
-- Replies, for each partition and commit: the sequence of its first event | 0 (not stored)
local function append(tenant, session_id, epoch, run_id, number, events)
  local session, run = fetch(KEY.SESSION, tenant, session_id), fetch(KEY.RUN, tenant, run_id)
  if not (run and is_held(session, epoch, run_id)) or run.stop then return 0 end
  if number == session.number then return session.first end
  if number ~= session.number + 1 then return 0 end
  session.number, session.first = number, run.sequence + 1
  append_events(run, events)
  call("SET", key_of(KEY.SESSION, session), cmsgpack.pack(session))
  call("SET", key_of(KEY.RUN, run), cmsgpack.pack(run))
  notify_followers(run, session.holder)
  return session.first
end

return across(function(commits)
  local firsts = {}
  for i, commit in ipairs(commits) do firsts[i] = append(unpack(commit)) end
  return firsts
end)
