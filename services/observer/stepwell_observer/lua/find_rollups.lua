-- List a tenant's days within a range, or its sessions whose last step was within it.
-- Replies, for each partition: {day or session, ...}
return across(function()
  local index = key(args.sessions and KEY.USAGE_SESSIONS or KEY.USAGE_DAYS, args.tenant)
  return call("ZRANGE", index, args.first, args.last, "BYSCORE")
end)
