-- Store a new run, and claim it if there is a claimant and the run is first in its session's queue.
-- For a steer, the reply has the run that it steers.
-- Uses: records, hints, sessions, lifecycle, admission, claims, steering
-- Replies: {accepted | repeated, run, claim or nil} | {reused} | {deleting} | {busy, run id} | {queue_full}
--   | {memory_full} | {evicting} | {breaker_open} | {foreign} | {other_agent} | {deleted}
--   | {too_many_steers, run id}
local tenant, claimant = args.tenant, args.claimant

-- The last tenth is left to the runs that have been accepted, so that they can finish.
local function memory_is_short(info)
  local limit = tonumber(string.match(info, "\nmaxmemory:(%d+)"))
  return limit > 0 and string.match(info, "\nused_memory:(%d+)") + #args.spec > 0.9 * limit
end

local run = fetch(KEY.RUN, tenant, args.run)
if run then
  local steered = run.steering and fetch(KEY.RUN, tenant, run.steering)
  if (steered or run).deleted then return {"deleted"} end
  if run.fingerprint ~= args.record.fingerprint then return {"reused"} end
  if steered then return {"repeated", describe_run(steered), false} end
  return {"repeated", describe_run(run), claimant and reclaim(run, claimant) and describe_claim(run) or false}
end

if is_being_deleted(tenant, args.session) then return {"deleting"} end
local found = args.only_same_agent and fetch(KEY.SESSION, tenant, args.session)
if found and found.agent and found.agent ~= args.record.agent then return {"other_agent"} end
local active = args.if_busy == IfBusy.REJECT and call("LINDEX", key(KEY.SESSION_QUEUE, tenant, args.session), 0)
if active and not (args.record.supersedes and paused_run(tenant, args.session)) then return {"busy", active} end
local steered = args.if_busy == IfBusy.STEER and run_to_steer(tenant, args.session, args.record)
if steered and #(steered.steers or {}) >= args.max_steers then return {"too_many_steers", steered.id} end
if args.breaker_open then return {"breaker_open"} end
if not args.room then return {"queue_full"} end
local info = call("INFO", "memory")
if (string.match(info, "\nmaxmemory_policy:(%S+)") or "noeviction") ~= "noeviction" then return {"evicting"} end
if memory_is_short(info) then return {"memory_full"} end

local attributes = args.first_attributes and not fetch(KEY.SESSION, tenant, args.session) and args.first_attributes
local session = ensure_session(tenant, args.session)
if attributes then write_attributes(session, attributes) end
local lifetime_ms = args.timeout_ms > 0 and args.delay_ms + args.timeout_ms or nil
run = create_run(session, args.run, args.record, args.spec, not steered and lifetime_ms)
session.ephemeral = args.ephemeral
if args.labels then label(run, 1, args.labels) end

if steered then
  run.lifetime = lifetime_ms
  join_as_steer(run, steered)
elseif args.delay_ms > 0 then
  run.delayed, run.start = args.if_busy, now_us() + 1000 * args.delay_ms
  call("SADD", key_of(KEY.DELAYED, session), run.id)
  note_busy(session)
  set_timer("start", run, math.ceil(run.start / 1000))
elseif join_session_queue(run, args.if_busy) then
  if claimant then claim(run, claimant) else make_ready(run) end
end
save()
return {"accepted", describe_run(steered or run), run.state == RunState.RUNNING and describe_claim(run)}
