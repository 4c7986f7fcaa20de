-- Remove a session's journal. The fence stays for a while, so that a writer still in flight records nothing new.
-- Uses: fence, calls, outbox, approvals
-- Replies: the generation up to which SQL may forget it too | nil (a delayed request, and the journal is that of a later
--   session of this name)
if args.epoch < read_fence(args.session) then return false end
local generation = next_generation(args.stored)
if not generation then return {"out_of_step"} end

local runs = key(KEY.RUNS, args.tenant, args.session)
for _, run in ipairs(call("LRANGE", runs, 0, -1)) do
  for _, id in ipairs(call("SMEMBERS", key(KEY.PENDING, args.tenant, run))) do
    unlist_approval(run, id, read_call(run, id))
  end
  call("UNLINK", key(KEY.CALLS, args.tenant, run), key(KEY.PENDING, args.tenant, run))
  withdraw("wake", args.tenant, run)
end
call("UNLINK", runs, key(KEY.NODES, args.tenant, args.session))
write_fence(args.session, args.epoch, "PX", args.fence_ms)
leave_directory(journal_name)
return generation
