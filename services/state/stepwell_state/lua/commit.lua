-- Store what the holder of a session's epoch has done since its last commit, and perhaps release its run.
-- Uses: records, hints, sessions, lifecycle, steering
-- Replies: {first sequence, pending stop, the session's bytes, the run if this released it, its limits if they may
--   have changed, its new steers} | nil (the lease is lost)
local session = fetch(KEY.SESSION, args.tenant, args.session)
if not session then return false end
local run = args.run ~= "" and fetch(KEY.RUN, args.tenant, args.run)

local function reply(first, released)
  local revision = budgets_revision(args.tenant)
  local limits = run and (revision or session_of(root_of(run)).retuned)
    and cmsgpack.pack({record = run, session = session, payer = describe_payer(run), revision = revision})
  local pending_stop = run and run.stop or StopKind.UNSPECIFIED
  local steers = not released and run and run.steers and describe_steers(run, args.last_steer or 0)
  return {first, pending_stop, session.bytes, released and describe_run(run), limits or false, steers or false}
end

if not is_held(session, args.epoch, args.run) then
  -- The run remembers its release, since the session may have its next writer before the repeat arrives.
  local released = run and run.released
  return released and released[1] == args.epoch and released[2] == args.number and reply(released[3], true)
end
if args.number <= session.number then return reply(session.first, false) end
-- Redis has lost a commit, and this one may refer to its blobs. Recovery starts from what is stored.
if args.number > session.number + 1 then return false end

store_checkpoints(session, args.blobs, args.checkpoints)
session.value_terms = args.value_terms or session.value_terms

if args.attributes then write_attributes(session, args.attributes, run) end
if args.cleaned_up then
  if run then run.undid = session.undo end
  session.unfinished, session.undo = nil, nil
end
session.number, session.first = args.number, run and run.sequence + 1 or 0

if not run then
  if args.agent then session.agent, session.assistant = args.agent, args.assistant end
  if #args.checkpoints > 0 then session.moved = session.epoch end
  note_if_idle(session)
  save()
  return reply(0, false)
end

if #args.checkpoints > 0 then run.wrote_version = run.version end
if args.applied_command then run.obeyed = true end
if args.root then
  run.checkpoint, run.crashes = args.root, nil
  drop_replies(run)
end
for _, id in ipairs(args.written_steers or {}) do note_written(run, id) end
for _, id in ipairs(args.taken_steers or {}) do take_steer(run, id) end
for _, model_reply in ipairs(args.replies or {}) do
  run.replies = (run.replies or 0) + 1
  call("HSET", key_of(KEY.DETAILS, run), run.replies, model_reply)
end
if args.trace then
  append_to_feed("entry", args.trace, "position", run.traced or 0, "agent", run.agent, "user", run.user)
  run.traced = (run.traced or 0) + args.traced
end
for _, tool in ipairs(args.tools or {}) do
  run.tools = run.tools or {}
  run.tools[tool] = true
end
run.usage, run.activity = args.usage or run.usage, args.activity or run.activity
if args.activity then run.open = args.open end
if args.spent then
  local root, more = root_of(run), plus(args.spent, run.spent, -1)
  run.spent, session.spent = args.spent, plus(session.spent, more)
  if root ~= run then
    root.delegated, session_of(root).spent = plus(root.delegated, more), plus(session_of(root).spent, more)
  end
  local share = root.shares and root.shares[run.id]
  if share and share.spent[1] < run.spent[1] then share.spent = run.spent end
end
append_events(run, args.events)

local release = args.release
if release then
  run.released = {args.epoch, args.number, session.first}
  -- A child that has gone on meanwhile would never wake its parent.
  for id, segment in pairs(release.awaits or {}) do
    local child = fetch(KEY.RUN, args.tenant, id)
    if not child or child.state ~= RunState.PAUSED or child.segment ~= segment then
      release = {state = RunState.QUEUED}
    end
  end
  release_run(run, release.state, release.reason, release.state == RunState.FAILED and release.outcome or nil)
  if release.awaits and run.state == RunState.PAUSED then run.awaits = true end
  if release.outcome and run.state == release.state and run.state ~= RunState.QUEUED then
    call("HSET", key_of(KEY.DETAILS, run), "outcome", release.outcome)
  end
  if release.shortfall and run.state == RunState.PAUSED then
    run.shortfall = release.shortfall
    -- The timer is due at once, since the limit may have been raised while this was on its way.
    set_timer("budget", run, now_ms())
  end
elseif #args.events > 0 then
  notify_followers(run, session.holder)
end
save()
return reply(session.first, release ~= nil)
