-- Add feed entries to the ledger, in order, skipping those that it has counted. The feed repeats, but never reorders.
-- An entry is {cursor, tenant, session, increments}, with no increments if it erases the session.
-- An increment is {day, its field in the day's rollup, its field in the session's, counters}.
-- Uses: rollups
-- Replies, for each partition: counted
local function is_after(cursor, other)
  local time, number = string.match(cursor, "(%d+)-(%d+)")
  local other_time, other_number = string.match(other, "(%d+)-(%d+)")
  return time == other_time and tonumber(number) > tonumber(other_number) or tonumber(time) > tonumber(other_time)
end

local function add(rollup, field, counters)
  local sums = cmsgpack.unpack(call("HGET", rollup, field) or cmsgpack.pack({}))
  for i, counter in ipairs(counters) do sums[i] = (sums[i] or 0) + counter end
  call("HSET", rollup, field, cmsgpack.pack(sums))
end

local function count(tenant, session, day, in_day, in_session, counters)
  local days, rollup = key(KEY.USAGE_DAYS, tenant), key(KEY.DAY_USAGE, tenant, day)
  add(rollup, in_day, counters)
  if call("ZADD", days, day, day) == 1 then
    call("EXPIRE", rollup, args.kept_days * 86400)
    call("ZREMRANGEBYSCORE", days, "-inf", day - args.kept_days)
  end
  add(key(KEY.SESSION_USAGE, tenant, session), in_session, counters)
  call("ZADD", key(KEY.USAGE_SESSIONS, tenant), "GT", day, session)
end

return across(function(entries)
  local last, changed = call("GET", key(KEY.COUNTED)), false
  for _, entry in ipairs(entries) do
    local cursor, tenant, session, increments = unpack(entry)
    if is_after(cursor, last or "0-0") then
      if #increments == 0 then forget_usage(tenant, session) end
      for _, increment in ipairs(increments) do count(tenant, session, unpack(increment)) end
      -- A partition that has never counted anything needs no mark.
      if last or #increments > 0 then last, changed = cursor, true end
    end
  end
  if changed then call("SET", key(KEY.COUNTED), last) end
  return "counted"
end)
