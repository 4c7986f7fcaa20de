-- Tell each partition that one of a tenant's accounts has changed, and make the runs that wait on it due for a check.
-- Uses: records, sessions
-- Replies, for each partition: {shortfall, ...}
return across(function()
  call("HINCRBY", key(KEY.COUNTERS), revision_field(args.tenant), 1)
  local waiting = {}
  for _, id in ipairs(args.scope and call("ZRANGE", key(KEY.RUNS, args.tenant, RunState.PAUSED), 0, -1) or {}) do
    local run = fetch(KEY.RUN, args.tenant, id)
    if run.shortfall and run.shortfall.scope == args.scope and run.shortfall.id == args.id then
      set_timer("budget", run, now_ms())
      waiting[#waiting + 1] = describe_shortfall(run)
    end
  end
  return waiting
end)
