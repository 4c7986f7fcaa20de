-- End all leases of a holder that has died. The next sweep takes their runs, as it does after any lapse.
-- Uses: records, sessions
-- Replies, for each partition: how many
return across(function()
  local count = 0
  for _, timer in ipairs(call("ZRANGE", key(KEY.TIMERS), "(0", "+inf", "BYSCORE")) do
    local tenant, id = string.match(timer, "^lease (%S*) (%S*)")
    local session = tenant and fetch(KEY.SESSION, tenant, id)
    if session and session.holder == args.holder then
      -- No lease lapses at this time by itself, so a sweep knows that there is no live holder to spare.
      set_timer("lease", session, 0)
      count = count + 1
    end
  end
  return count
end)
