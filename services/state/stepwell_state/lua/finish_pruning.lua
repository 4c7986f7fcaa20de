-- Note that a session has been pruned, so that its TTL leaves it alone until its state changes.
-- Uses: records
-- Replies: finished | nil (the lease is lost)
local session = fetch(KEY.SESSION, args.tenant, args.session)
if not is_held(session, args.epoch, args.run) then return false end
if session.keeps_latest then
  session.swept, session.expires = session.revision or 0, nil
  save()
end
return "finished"
