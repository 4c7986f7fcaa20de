-- Refuse a session's earlier epochs from now on. With `stored`, the last checkpoint that the run has, also take back
-- the intents that went ahead of a later one, since their tools never started.
-- Uses: fence, calls
-- Replies: raised
if args.epoch > read_fence(args.session) then write_fence(args.session, args.epoch) end

-- By bytes, since Lua's own order of strings is that of the server's locale.
local function is_later(id, other)
  for at = 1, #id do
    local own, its = string.byte(id, at), string.byte(other, at) or -1
    if own ~= its then return own > its end
  end
  return false
end

if args.stored then
  for _, id in ipairs(call("SMEMBERS", key(KEY.PENDING, args.tenant, args.run))) do
    local record = read_call(args.run, id)
    local is_cut_off = record.state == ToolCallState.RUNNING and record.epoch < args.epoch
    if is_cut_off and record.unstored and is_later(record.unstored, args.stored) then
      change_call(args.run, id, record, {state = ToolCallState.SUSPENDED})
    end
  end
end
return "raised"
