-- A change at run time to the limit of an account, a session or a run.
local function change_limit(record)
  local override = not args.clear and record.override or {}
  for field, value in pairs(args.changes) do override[field] = value end
  record.override = next(override) and override or nil
end
