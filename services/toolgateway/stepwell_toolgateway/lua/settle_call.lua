-- Record a person's verdict on an unknown or held call, and post the run's waking if no other is open.
-- Uses: fence, calls, outbox
-- Replies: {settled, call} | {not_open, call} | {not_found}
local run, id = args.run, args.id
local record = read_call(run, id)
if not record then return {"not_found"} end

local fence = read_fence(call("HGET", calls_key(run), "session"))
if is_open(record, fence) and (not args.started or args.started == record.started) then
  change_call(run, id, record, {state = args.state, settled = args.digest, token = false})
  call("HSET", calls_key(run), "v:" .. id, args.settlement)
  if args.outcome then call("HSET", calls_key(run), "o:" .. id, args.outcome) end
  if not any_open(run, fence) then post("wake", args.tenant, run) end
end
return {record.settled == args.digest and "settled" or "not_open", describe(run, id, record, fence)}
