-- Read a run and a page of its events, and register a follower in the same instant, so that it misses no change.
-- Uses: records
-- Replies: {run, spec or nil, the first event's sequence, events, {segment, labels, ...}} | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run then return false end

if args.follower and not is_final(run.state) then
  local followers = key_of(KEY.FOLLOWERS, run)
  local had, wanted = call("HGET", followers, args.follower), args.after and "events" or "states"
  if had ~= wanted and had ~= "events" then call("HSET", followers, args.follower, wanted) end
end

local first, events, size = 0, {}, 0
if args.after and args.after < run.sequence then
  local log = key_of(KEY.EVENTS, run)
  local oldest = run.sequence - call("LLEN", log) + 1
  first = math.max(args.after + 1, oldest)
  -- A few at a time, since one event can be megabytes.
  while first + #events <= run.sequence and #events < args.count and size < args.size do
    local index = first + #events - oldest
    for _, event in ipairs(call("LRANGE", log, index, index + 15)) do
      if size < args.size then events[#events + 1], size = event, size + #event end
    end
  end
end
local labels = args.with_labels and run.labelled and call("HGETALL", key_of(KEY.LABELS, run)) or {}
return {describe_run(run), args.with_spec and call("HGET", key_of(KEY.DETAILS, run), "spec"), first, events, labels}
