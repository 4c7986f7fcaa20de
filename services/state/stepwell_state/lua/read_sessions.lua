-- Read some sessions of each partition.
-- Uses: records, sessions
-- Replies, for each partition: {session or nil, ...}
return read_each(KEY.SESSION, describe_session)
