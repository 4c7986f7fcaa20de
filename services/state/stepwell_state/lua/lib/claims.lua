-- Giving a run to a scheduler.
local function claim(run, claimant)
  local session = session_of(run)
  admit_writer(session, run.id)
  session.holder, session.token = claimant.holder, claimant.token
  session.last_run, session.moved = run.id, session.epoch
  session.recall, session.journal_may_move = session.journal_may_move, nil
  run.version = claimant.version
  set_timer("lease", session, now_ms() + claimant.lease_ms)
  set_state(run, RunState.RUNNING)
end

-- Whether this very try has the run already. Its lease then starts again, since its holder could not renew it.
local function reclaim(run, claimant)
  local session = session_of(run)
  if session.held ~= run.id or session.holder ~= claimant.holder or session.token ~= claimant.token then
    return false
  end
  set_timer("lease", session, now_ms() + claimant.lease_ms)
  return true
end

local function describe_claim(run, with_spec)
  local session, details = session_of(run), key_of(KEY.DETAILS, run)
  local replies = run.replies and {}
  for number = 1, run.replies or 0 do replies[#replies + 1] = call("HGET", details, number) or nil end
  return cmsgpack.pack({
    id = run.id,
    record = run,
    session = session,
    payer = describe_payer(run),
    revision = budgets_revision(run.tenant),
    attributes = call("HGETALL", key_of(KEY.ATTRIBUTES, session)),
    answers = run.segment > 1 and call("HGET", details, "answers") or nil,
    replies = replies,
    steers = describe_steers(run, 0),
    spec = with_spec and call("HGET", details, "spec") or nil,
  })
end
