-- A run's hash of calls:
--   session    the run's session, which leads to the fence
--   count      how many calls it has
--   d:<id>     what was asked, as a JournalEntry, which never changes
--   o:<id>     the CallOutcome, while the call is finished or failed
--   f:<id>     the whole of a result that was cut
--   a:<id>     the Approval that was asked for, with its decision appended, which protobuf merges
--   v:<id>     a JournalEntry with only the last Settlement, which is appended to d:<id> when that is read
--   s:<id>     the schema that edited arguments must fit, while the call awaits approval
--   c:<id>     the call's record, in msgpack:
--     state, effect, task, order, created
--     token, epoch, started   of the last try that was told to run. A person's verdict removes the token.
--     unstored         the checkpoint without which that try does not start, if it had yet to be stored
--     taken, taker     the token of the last try that a gateway set out to run, and the id of that execution
--     visit, retries   of the last request for it. A visit is one pass through a task.
--     settled          a digest of the last verdict that a person gave
--     delegates        that try only waits for a sub-agent, so it may run again if it is cut off
--     superseded       it has gone to its fallback
--     approval         pending, approved, rejected, expired or void; and decided, a digest of the decision
--   t:<task>   in msgpack, for each visit, how many writes that may have taken effect it was the last to ask for
local function calls_key(run)
  return key(KEY.CALLS, args.tenant, run)
end

local function read_packed(run, field)
  local packed = call("HGET", calls_key(run), field)
  return packed and cmsgpack.unpack(packed)
end

local function read_call(run, id)
  return read_packed(run, "c:" .. id)
end

-- The state as callers see it. Raising the fence rewrites no record, so what it cut off is worked out here.
local function state_of(record, fence)
  if record.state == ToolCallState.UNKNOWN or (record.state == ToolCallState.RUNNING and record.epoch < fence) then
    if record.delegates then return "delegated" end
    return record.effect == ToolEffect.WRITE and ToolCallState.UNKNOWN or ToolCallState.SUSPENDED
  end
  return record.state
end

local function is_open(record, fence)
  local state = state_of(record, fence)
  return state == ToolCallState.UNKNOWN or state == ToolCallState.HELD
end

local function is_awaiting(record)
  return record.state == ToolCallState.AWAITING_APPROVAL
end

local function any_pending(run, test, fence)
  for _, id in ipairs(call("SMEMBERS", key(KEY.PENDING, args.tenant, run))) do
    if test(read_call(run, id), fence) then return true end
  end
  return false
end

local function any_open(run, fence)
  return any_pending(run, is_open, fence)
end

local function describe(run, id, record, fence)
  local entry, approval, settlement = unpack(call("HMGET", calls_key(run), "d:" .. id, "a:" .. id, "v:" .. id))
  if settlement then entry = entry .. settlement end
  return {entry, state_of(record, fence), record.effect, record.created, record.started or 0, approval or ""}
end

local PENDING = {[ToolCallState.RUNNING] = true, [ToolCallState.UNKNOWN] = true, [ToolCallState.HELD] = true}
local EFFECTIVE = {[ToolCallState.RUNNING] = true, [ToolCallState.UNKNOWN] = true, [ToolCallState.FINISHED] = true}

local function is_write_in(states, record)
  return record.effect == ToolEffect.WRITE and states[record.state] or false
end

-- Apply changes to a record, which is empty for a new call, and keep the indexes in step. False removes a field.
local function change_call(run, id, record, changes)
  note_journal_write()
  local was_pending = is_write_in(PENDING, record) or is_awaiting(record)
  local old_visit = is_write_in(EFFECTIVE, record) and record.visit
  for field, value in pairs(changes) do record[field] = value or nil end
  call("HSET", calls_key(run), "c:" .. id, cmsgpack.pack(record))

  if (is_write_in(PENDING, record) or is_awaiting(record)) ~= was_pending then
    call(was_pending and "SREM" or "SADD", key(KEY.PENDING, args.tenant, run), id)
  end
  local new_visit = is_write_in(EFFECTIVE, record) and record.visit
  if new_visit ~= old_visit then
    local visits = read_packed(run, "t:" .. record.task) or {}
    if old_visit then visits[old_visit] = visits[old_visit] > 1 and visits[old_visit] - 1 or nil end
    if new_visit then visits[new_visit] = (visits[new_visit] or 0) + 1 end
    call("HSET", calls_key(run), "t:" .. record.task, cmsgpack.pack(visits))
  end
end

-- Whether another visit to the task made a write that this one has not asked for.
local function has_diverged(run, task, visit)
  for other in pairs(read_packed(run, "t:" .. task) or {}) do
    if other ~= visit then return true end
  end
  return false
end
