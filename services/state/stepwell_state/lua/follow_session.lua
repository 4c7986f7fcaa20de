-- Have a holder told of a session's next change, wherever the session is now. `save` tells it.
-- Replies: nil
local followers = key(KEY.SESSION_FOLLOWERS, args.name)
call("HSET", followers, args.follower, "")
call("PEXPIRE", followers, args.ms)
return false
