-- Read some of a session's checkpoints, with a header or not.
-- Uses: records
-- Replies: {the next cursor, {path, parts, path, parts, ...}}
return call("HSCAN", key(KEY.CHECKPOINTS, args.tenant, args.session), args.cursor, "COUNT", args.count)
