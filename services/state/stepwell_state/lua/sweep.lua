-- Fire a partition's due timers, then read its admission queue from a cursor.
-- Uses: records, hints, sessions, lifecycle, deletion
-- Replies: {tickets, revoked leases, sessions being deleted, shortfalls, 1 if there is more to do or else 0}

-- A revocation is reported several times, since a reply can be lost.
local REPORTS, REPORT_GAP_MS = 3, 1000
-- A new period, a new config or a settlement can make room for a paused run, and none of them tells it.
local BUDGET_CHECK_MS = 30000
local revoked, deleting, shortfalls, fire = {}, {}, {}, {}

function fire.lease(tenant, id)
  local session = fetch(KEY.SESSION, tenant, id)
  local run = fetch(KEY.RUN, tenant, session.held)
  raise_epoch(session)
  session.revoked = {session.epoch, run.id, REPORTS}
  run.attempt, run.crashes = run.attempt + 1, (run.crashes or 0) + 1
  if run.crashes >= args.crash_limit and (not run.stop or run.stop == StopKind.PAUSE) then
    release_run(run, RunState.FAILED, RunReason.CRASH_LIMIT)
  else
    release_run(run, RunState.QUEUED)
  end
  clear_timer("revoked", session)
  fire.revoked(tenant, id)
end

function fire.revoked(tenant, id)
  local session = fetch(KEY.SESSION, tenant, id)
  local epoch, run_id, reports = unpack(session.revoked)
  revoked[#revoked + 1] = {tenant, id, epoch, run_id}
  session.revoked = reports > 1 and {epoch, run_id, reports - 1} or nil
  if session.revoked then set_timer("revoked", session, now_ms() + REPORT_GAP_MS) end
end

function fire.start(tenant, id)
  local run = fetch(KEY.RUN, tenant, id)
  local if_busy = run.delayed
  run.delayed = nil
  call("SREM", key(KEY.DELAYED, tenant, run.session), id)
  if join_session_queue(run, if_busy) then make_ready(run) end
end

function fire.deadline(tenant, id)
  stop(fetch(KEY.RUN, tenant, id), StopKind.TIMEOUT)
end

function fire.budget(tenant, id)
  local run = fetch(KEY.RUN, tenant, id)
  shortfalls[#shortfalls + 1] = describe_shortfall(run)
  set_timer("budget", run, now_ms() + BUDGET_CHECK_MS)
end

-- Ask a scheduler to finish a deletion, and go on asking until the session is erased.
function fire.condemned(tenant, id)
  deleting[#deleting + 1] = {tenant, id}
  set_timer("condemned", {tenant = tenant, id = id}, now_ms() + DELETION_TIMEOUT_MS)
end

-- Whether Redis still has the records that a timer is about.
local function has_records(kind, tenant, id)
  if kind == "lease" or kind == "revoked" then
    local session = fetch(KEY.SESSION, tenant, id)
    return session and (kind ~= "lease" or (session.held and fetch(KEY.RUN, tenant, session.held)))
  end
  local run = fetch(KEY.RUN, tenant, id)
  return run and session_of(run)
end

-- One at a time, since firing a timer can clear another.
local fired, spared = 0, 0
while fired < args.count do
  local timer, due = unpack(call("ZRANGE", key(KEY.TIMERS), "-inf", now_ms(), "BYSCORE", "LIMIT", spared, 1, "WITHSCORES"))
  if not timer then break end
  local kind, tenant, id = string.match(timer, "(%S*) (%S*) (%S*)")
  if kind == "lease" and args.spare_leases and tonumber(due) > 0 then
    spared = spared + 1
  else
    call("ZREM", key(KEY.TIMERS), timer)
    if kind == "condemned" or has_records(kind, tenant, id) then fire[kind](tenant, id) end
    fired = fired + 1
  end
end
save()

local tickets = {}
local ready = call("ZRANGE", key(KEY.READY), args.cursor + 1, "+inf", "BYSCORE", "LIMIT", 0, args.count, "WITHSCORES")
for i = 1, #ready, 2 do
  local tenant, id = string.match(ready[i], "(%S*) (%S*)")
  -- A run that Redis has lost must not hold up the partition's others.
  local run = fetch(KEY.RUN, tenant, id)
  if run and session_of(run) then
    tickets[#tickets + 1] = describe_ticket(tenant, id, run, tonumber(ready[i + 1]))
  else
    call("ZREM", key(KEY.READY), ready[i])
  end
end
return {tickets, revoked, deleting, shortfalls, math.max(fired, #ready / 2) == args.count and 1 or 0}
