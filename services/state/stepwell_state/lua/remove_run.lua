-- Delete a run and its descendants, or hide one of its segments. A queued run is cancelled first.
-- Each record stays, marked, until its session goes. It refuses a repeat of the run's request, which would make the
-- run's writes again, and it leads to the children whose writes going back must guard.
-- Uses: records, hints, sessions, lifecycle
-- Replies: removed | child | unfinished | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run or run.deleted then return false end
if run.parent then return "child" end
for _, segment in ipairs(run.hidden or {}) do
  if segment == args.segment then return false end
end

-- How many of a session's newest runs are looked at, to give it back its agent.
local RUNS_LOOKED_AT = 100

-- A session's state is read by its agent's graph, which cannot be that of a run that has left nothing in it.
local function restore_agent(session)
  for _, id in ipairs(call("ZRANGE", key_of(KEY.SESSION_RUNS, session), 0, RUNS_LOOKED_AT - 1, "REV")) do
    local one = fetch(KEY.RUN, session.tenant, id)
    if not (one and one.deleted and (one.undone or not one.checkpoint)) then return end
    if one.replaced then session.agent, session.assistant = one.replaced[1], one.replaced[2] end
  end
end

local family, has_live_child = {run}, false
for _, one in ipairs(family) do
  has_live_child = has_live_child or (one ~= run and not is_final(one.state))
  for _, id in ipairs(one.children or {}) do family[#family + 1] = fetch(KEY.RUN, run.tenant, id) or nil end
end

-- To the HTTP API a segment has ended once its run has paused.
local has_ended = args.segment and (args.segment < run.segment or run.state == RunState.PAUSED)
if not has_ended and run.state == RunState.QUEUED and not has_live_child then stop(run, StopKind.CANCEL) end
if is_final(run.state) and has_live_child or not (has_ended or is_final(run.state)) then return "unfinished" end

if args.segment then
  run.hidden = run.hidden or {}
  table.insert(run.hidden, args.segment)
  if #run.hidden < run.segment then family = {} end
end

for _, one in ipairs(is_final(run.state) and family or {}) do
  one.deleted, one.user, one.hidden, one.webhooks, one.usage, one.usage_before = true, "", nil, nil, nil, nil
  one.pushes = nil
  call("UNLINK", key_of(KEY.DETAILS, one), key_of(KEY.EVENTS, one), key_of(KEY.REQUESTS, one), key_of(KEY.LABELS, one))
  -- This follows the last of the run's trace records, which may still be in the feed.
  append_to_feed("deleted", cmsgpack.pack({one.tenant, one.session, one.id}))
  local session = session_of(one)
  if session and session.last_run == one.id then session.last_run, session.updated = nil, one.updated end
  if session and one.traced then collect_trace_content(session) end
end
if run.deleted and session_of(run) then restore_agent(session_of(run)) end
save()
return "removed"
