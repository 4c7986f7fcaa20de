-- Record the intent to run a call, or say why it must not run.
-- Uses: fence, calls, outbox, approvals
-- Replies: {run, approved or settled call?} | {replay, outcome} | {unknown} | {diverged} | {approval} | {wait} | {lease_lost}
--   | {ready} (with `peek`: the call would run, and its intent is not recorded)
local run, id, calls = args.run, args.id, calls_key(args.run)

local fence = read_fence(args.session)
if args.epoch < fence then return {"lease_lost"} end
if args.epoch > fence then write_fence(args.session, args.epoch) end

local record = read_call(run, id)
local changes = {visit = args.visit, retries = args.retries, effect = args.effect}

local function reply(...)
  change_call(run, id, record, changes)
  return {...}
end

local function run_reply()
  return {"run", (record.approval == ApprovalState.APPROVED or record.settled) and describe(run, id, record, fence) or nil}
end

local function supersede()
  changes.state, changes.token, changes.superseded = ToolCallState.FAILED, false, true
  call("HSET", calls, "o:" .. id, args.supersede)
  reply()
  return run_reply()
end

local function start()
  if args.supersede then return supersede() end
  if args.repeated then
    changes.state = ToolCallState.FINISHED
    call("HSET", calls, "o:" .. id, args.repeated)
    return reply("replay", args.repeated)
  end
  if args.approval and record.approval ~= ApprovalState.APPROVED then
    ask_approval(run, id, changes)
    return reply("approval")
  end
  if args.peek then
    -- Its task has asked for it again, which a later write's check for divergence must know.
    return reply("ready")
  end
  changes.state, changes.token, changes.epoch, changes.started = ToolCallState.RUNNING, args.token, args.epoch, now_ms()
  changes.delegates, changes.unstored = false, args.unstored or false
  reply()
  return run_reply()
end

if not record then
  local diverged = not args.supersede and args.effect == ToolEffect.WRITE
    and (args.replaces_a_write or has_diverged(run, args.task, args.visit))
  if diverged and not args.hold then return {"diverged"} end
  if args.peek and not diverged and not args.approval then return {"ready"} end
  record = {task = args.task, order = call("HINCRBY", calls, "count", 1), created = now_us()}
  call("HSET", calls, "session", args.session, "d:" .. id, args.entry)
  if record.order == 1 then
    call("RPUSH", key(KEY.RUNS, args.tenant, args.session), run)
    -- The fence may be what an earlier session of this name left, and about to expire.
    write_fence(args.session, args.epoch)
  end
  if not diverged then return start() end
  changes.state = ToolCallState.HELD
  return reply("diverged")
end

if args.supersede and (record.state == ToolCallState.FAILED or record.effect ~= ToolEffect.WRITE) then
  return supersede()
end
if record.token == args.token then return run_reply() end
if is_awaiting(record) then return reply("approval") end
if record.state == ToolCallState.RUNNING and args.busy_ms > 0 and now_ms() < record.started + args.busy_ms then
  return {"wait"}
end
if record.effect == ToolEffect.WRITE then changes.effect = ToolEffect.WRITE end
if record.state == ToolCallState.HELD then return reply("diverged") end

if record.state == ToolCallState.FINISHED or record.state == ToolCallState.FAILED then
  -- A person's error has no token, and outranks the node's retry policy.
  local retried = not record.superseded and (args.retries > record.retries or (args.failures_seen > 0 and record.token))
  local outcome = call("HGET", calls, "o:" .. id)
  if outcome and (record.state == ToolCallState.FINISHED or not retried) then return reply("replay", outcome) end
  call("HDEL", calls, "o:" .. id)
  changes.state = ToolCallState.SUSPENDED
elseif record.state ~= ToolCallState.SUSPENDED and changes.effect == ToolEffect.WRITE and not record.delegates then
  -- The state is stored, so that a try under this very epoch can be settled too. Its token stays, for a late report.
  changes.state = ToolCallState.UNKNOWN
  return reply("unknown")
end
return start()
