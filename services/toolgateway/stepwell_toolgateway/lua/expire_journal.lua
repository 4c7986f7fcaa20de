-- Let the journal of a session that has one run expire. It stays in Redis until then, listed under its user.
-- Uses: fence
-- Replies: set
for _, name in ipairs({
  key(KEY.CALLS, args.tenant, args.run), key(KEY.PENDING, args.tenant, args.run),
  key(KEY.RUNS, args.tenant, args.session), key(KEY.FENCE, args.tenant, args.session),
}) do
  call("EXPIRE", name, args.seconds)
end
leave_directory(journal_name)
local listed = key(KEY.DIRECT_CALLS, args.tenant, args.user)
call("ZREMRANGEBYSCORE", listed, "-inf", now_ms())
call("ZADD", listed, now_ms() + 1000 * args.seconds, args.call)
for _, condition in ipairs({"NX", "GT"}) do call("EXPIRE", listed, args.seconds, condition) end
return "set"
