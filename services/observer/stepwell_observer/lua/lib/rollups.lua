-- Delete a session's rollup. What it spent stays in the days' rollups, which do not name it.
local function forget_usage(tenant, session)
  call("UNLINK", key(KEY.SESSION_USAGE, tenant, session))
  call("ZREM", key(KEY.USAGE_SESSIONS, tenant), session)
end
