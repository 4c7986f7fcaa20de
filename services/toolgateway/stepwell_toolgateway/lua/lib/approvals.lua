-- A call's approval, and the indexes of those that are pending. Needs `calls` and `outbox` before it.
local function index_entry(run, id, record)
  return string.format("%017.0f:%s:%s", record.asked, run, id)
end

local function expiry(run, id)
  return table.concat({args.tenant, run, id}, ":")
end

local function ask_approval(run, id, changes)
  changes.state, changes.approval = ToolCallState.AWAITING_APPROVAL, ApprovalState.PENDING
  changes.asked, changes.decided = now_us(), false
  call("HSET", calls_key(run), "a:" .. id, args.approval, "s:" .. id, args.schema)
  call("ZADD", key(KEY.APPROVALS, args.tenant), 0, index_entry(run, id, changes))
  if args.approval_ms > 0 then call("ZADD", key(KEY.EXPIRIES), now_ms() + args.approval_ms, expiry(run, id)) end
end

local function unlist_approval(run, id, record)
  if record.asked then call("ZREM", key(KEY.APPROVALS, args.tenant), index_entry(run, id, record)) end
  call("ZREM", key(KEY.EXPIRIES), expiry(run, id))
end

-- A decision is a word, the part of an Approval that records it, and for a refusal the outcome that the model gets.
local function decide(run, id, record, decision)
  unlist_approval(run, id, record)
  change_call(run, id, record, {
    state = decision.outcome and ToolCallState.FAILED or ToolCallState.SUSPENDED,
    approval = decision.word, decided = decision.digest, token = false,
  })
  local calls = calls_key(run)
  call("HSET", calls, "a:" .. id, call("HGET", calls, "a:" .. id) .. decision.record)
  call("HDEL", calls, "s:" .. id)
  if decision.outcome then call("HSET", calls, "o:" .. id, decision.outcome) end
  if not any_pending(run, is_awaiting) then post("wake", args.tenant, run) end
end
