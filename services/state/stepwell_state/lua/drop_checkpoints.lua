-- Drop checkpoints and blobs. The blobs stay if a commit has landed since `number`, as it may refer to them.
-- Uses: records, sessions
-- Replies: the number of the epoch's last commit | nil (the lease is lost)
local session = fetch(KEY.SESSION, args.tenant, args.session)
if not session or session.epoch ~= args.epoch then return false end

local function remove(hash, field)
  local size = call("HSTRLEN", hash, field)
  session.bytes = session.bytes - size
  return call("HDEL", hash, field)
end

for _, path in ipairs(args.paths) do
  remove(key_of(KEY.CHECKPOINTS, session), path)
  call("ZREM", key_of(KEY.CHECKPOINT_ORDER, session), path)
end
if #args.paths > 0 then note_new_state(session) end
if args.number == session.number then
  for _, ref in ipairs(args.refs) do
    local removed = remove(key_of(KEY.BLOBS, session), ref)
    session.bytes = session.bytes - removed * #ref
  end
end
session.pruned = session.bytes
session.stored = call("EXISTS", key_of(KEY.CHECKPOINT_ORDER, session)) == 1 or nil
session.has_blobs = call("EXISTS", key_of(KEY.BLOBS, session)) == 1 or nil
save()
return session.number
