-- Begin a session's deletion if it has been idle for `idle_us`, or its TTL has run out while it is idle, or it is
-- ephemeral and its time has come.
-- The index named it, and may be behind.
-- Uses: records, hints, sessions, lifecycle, deletion
-- Replies: expired | spared
local session, is_lost = session_to_delete()
if not session or session.condemned then return "spared" end

local is_due = is_lost or (args.idle_us and session.idle and session.idle <= now_us() - args.idle_us)
if session.idle and session.expires and session.expires <= now_us() and not session.keeps_latest then is_due = true end
if session.discard and session.discard <= now_us() then
  -- A run that is under way again sets this time again when it stops.
  session.discard = nil
  local paused = paused_run(args.tenant, args.session)
  local is_over = call("EXISTS", key_of(KEY.SESSION_QUEUE, session)) == 0 or (paused and paused.reason == RunReason.INTERRUPT)
  is_due = is_due or (session.ephemeral and is_over)
end
if is_due then begin_deletion(session, now_ms()) end
save()
return is_due and "expired" or "spared"
