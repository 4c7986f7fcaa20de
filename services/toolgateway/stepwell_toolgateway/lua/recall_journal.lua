-- Keep a journal in Redis, where `fence` has had it brought if it was archived, since its session has a run again.
-- Uses: fence
-- Replies: nil
if call("ZSCORE", key(KEY.IDLE), journal_name) then note_journal_write() end
return false
