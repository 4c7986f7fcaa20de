-- Begin a session's deletion: end its runs, fence its writer, and refuse new ones.
-- Uses: records, hints, sessions, lifecycle, deletion
-- Replies: the epoch that fences the last writer | 0 (no such session)
local session = session_to_delete()
if not session then return 0 end
if not session.condemned then
  begin_deletion(session, now_ms() + DELETION_TIMEOUT_MS)
  save()
end
return session.epoch
