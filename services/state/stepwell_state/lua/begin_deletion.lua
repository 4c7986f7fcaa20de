-- Begin a session's deletion: end its runs, fence its writer, and refuse new ones.
-- Uses: records, hints, sessions, lifecycle, deletion
-- Replies: the epoch that fences the last writer | 0 (no such session)
local session = fetch(KEY.SESSION, args.tenant, args.session)
if not session then
  if args.only_user or not has_leftover_keys(args.tenant, args.session) then return 0 end
  session = track_record(KEY.SESSION, args.tenant, args.session, {created = now_us(), bytes = 0})
end
if not session.condemned then
  begin_deletion(session, now_ms() + DELETION_TIMEOUT_MS)
  save()
end
return session.epoch
