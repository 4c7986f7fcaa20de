-- Record what a run takes of its root's limits, and add up what the rest of its family takes.
-- Each run records before it reads, so of two that want the last of something, the later sees the earlier.
-- Uses: records
-- Replies: {steps, spent, reserved, what the session has spent outside the family} | nil (the lease is lost)
if not is_held(fetch(KEY.SESSION, args.tenant, args.session), args.epoch, args.run) then return false end
local root = root_of(fetch(KEY.RUN, args.tenant, args.run))

root.shares = root.shares or {}
local last = root.shares[args.run]
if not last or last.epoch ~= args.epoch or last.number < args.share.number then
  root.shares[args.run], args.share.epoch = args.share, args.epoch
  save()
end

local steps, spent, reserved = 0, {0, 0}, {0, 0}
for id, share in pairs(root.shares) do
  if id ~= args.run then
    steps, spent, reserved = steps + share.steps, plus(spent, share.spent), plus(reserved, share.reserved)
  end
end
return {steps, spent, reserved, plus(session_of(root).spent, plus(root.spent, root.delegated), -1)}
