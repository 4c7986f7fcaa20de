-- Refuse the calls whose approval has not come in time. Writes nothing if there are none.
-- Uses: fence, calls, outbox, approvals
-- Replies, for each partition: the milliseconds until one is due, which is 0 if any were | nil
return across(function()
  local wait = due_in(key(KEY.EXPIRIES))
  if wait ~= 0 then return wait end
  local due = call("ZRANGEBYSCORE", key(KEY.EXPIRIES), 0, now_ms(), "LIMIT", 0, 100)
  for _, member in ipairs(due) do
    local run, id
    args.tenant, run, id = string.match(member, "^([^:]*):([^:]*):(.*)$")
    local record = read_call(run, id)
    if record and is_awaiting(record) then decide(run, id, record, args.decision) end
    call("ZREM", key(KEY.EXPIRIES), member)
  end
  return 0
end)
