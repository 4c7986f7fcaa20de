-- Remove a session's steps and blobs.
-- Uses: forget
-- Replies: forgotten
forget_session()
return "forgotten"
