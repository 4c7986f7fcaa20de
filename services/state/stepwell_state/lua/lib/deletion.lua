-- The first half of a session's deletion.

-- How long whoever is finishing a deletion has, before a sweep asks for it again.
local DELETION_PATIENCE_MS = 5000

local function condemn(session, report_ms)
  -- First, because a Redis that is out of memory lets a script go on only if its first write frees some.
  call("ZREM", key(KEY.IDLE), name_of(session))
  session.condemned = true
  for _, id in ipairs(call("SMEMBERS", key_of(KEY.DELAYED, session))) do
    stop(fetch(KEY.RUN, session.tenant, id), CANCEL)
  end
  cancel_line(session)
  if session.holder then let_go(fetch(KEY.RUN, session.tenant, session.held), CANCELLED) end
  raise_epoch(session)
  set_timer("condemned", session, report_ms)
end
