-- Add or replace one of a run's push configs or, with no `push`, remove it. Each is {id, url, config, number}, where
-- `config` is a whole PushConfig, and `number` ends the ids of its webhooks.
-- Uses: records, hints, sessions, lifecycle
-- Replies: changed | full | nil
local run = fetch(KEY.RUN, args.tenant, args.run)
if not run or run.deleted then return false end

-- The numbers up to this one are those of a run's own webhooks.
local RESERVED_NUMBERS = 100

local pushes, push = run.pushes or {}, args.push
local place = #pushes + 1
for i, one in ipairs(pushes) do
  if one.id == args.id then place = i end
end
local old = pushes[place]

if push then
  if not old and #pushes >= args.limit then return "full" end
  push.id, pushes[place] = args.id, push
  if old and old.url == push.url then
    push.number = old.number
  else
    run.last_push = (run.last_push or RESERVED_NUMBERS) + 1
    push.number = run.last_push
    -- The run may have stopped while its client was on the way here.
    if run.state >= RunState.PAUSED then post_webhook(run, push.number, push.url, push.id) end
  end
elseif old then
  table.remove(pushes, place)
end
run.pushes = pushes[1] and pushes
save()
return "changed"
