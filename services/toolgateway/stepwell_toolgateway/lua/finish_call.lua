-- Record how the try that holds the token ended, unless the call's outcome is known.
-- Uses: fence, calls, outbox
-- Replies: recorded | ignored | posted (the run may be waiting for this, and the outbox will wake it)
local run, id = args.run, args.id
local record = read_call(run, id)
if not record or record.token ~= args.token then return "ignored" end

local fence = read_fence(args.session)
local unended = record.state == "running" or record.state == "unknown"
-- A report of a cut-off can lose the race with the real outcome, and its sender pauses the run all the same.
local awaited = is_open(record, fence) or (not unended and args.state == "unknown" and record.effect == "write")
if unended then
  change_call(run, id, record, {state = args.state})
  if args.outcome then call("HSET", calls_key(run), "o:" .. id, args.outcome) end
  if args.full then call("HSET", calls_key(run), "f:" .. id, args.full) end
end
if awaited and not any_open(run, fence) then
  post("wake", args.tenant, run)
  return "posted"
end
return unended and "recorded" or "ignored"
