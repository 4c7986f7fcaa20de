-- Remove a session's steps, blobs and usage rollup.
-- Uses: forget, rollups
-- Replies: forgotten
forget_session()
forget_usage(args.tenant, args.session)
return "forgotten"
