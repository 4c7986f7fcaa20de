-- Remove a session's steps, blobs and book.
-- Uses: forget, books
-- Replies: forgotten
forget_session()
forget_usage(args.tenant, args.session)
return "forgotten"
