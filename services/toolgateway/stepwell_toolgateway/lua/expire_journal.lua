-- Let the journal of a session that has one run expire. It stays in Redis until then.
-- Uses: fence
-- Replies: set
for _, name in ipairs({
  key(KEY.CALLS, args.tenant, args.run), key(KEY.PENDING, args.tenant, args.run),
  key(KEY.RUNS, args.tenant, args.session), key(KEY.FENCE, args.tenant, args.session),
}) do
  call("EXPIRE", name, args.seconds)
end
leave_directory(journal_name)
return "set"
