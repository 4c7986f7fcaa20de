-- Give the session's next epoch to whoever prunes it. That is no use of the session, so its idle time stands.
-- Uses: records, sessions
-- Replies: {begun, epoch, {id of a run whose checkpoints must stay, ...}} | {spared} (it is not due) | {missing}
--   | {foreign} | {deleting} | {busy, run id}

-- How long a scheduler has, before the session is due again.
local PRUNING_TIMEOUT_US = 300 * 1000000

local session = fetch(KEY.SESSION, args.tenant, args.session)
if not session then return {"missing"} end
if session.condemned then return {"deleting"} end
local active = call("LINDEX", key_of(KEY.SESSION_QUEUE, session), 0)
if active then return {"busy", active} end
if args.only_if_due then
  if not (session.keeps_latest and session.expires and session.expires <= now_us()) then return {"spared"} end
  session.expires = now_us() + PRUNING_TIMEOUT_US
end

local spared = {unpack(session.undo or {})}
local last = session.last_run and fetch(KEY.RUN, args.tenant, session.last_run)
if last and last.state == RunState.FAILED and last.moved == session.moved then table.insert(spared, last.id) end
admit_writer(session, "")
save()
return {"begun", session.epoch, spared}
