-- Store a child of the run that holds a lease, or find it. A retry of the parent continues a child that failed.
-- Uses: records, hints, sessions, lifecycle, admission
-- Replies: {started | found, child, the parent's pending stop} | {deleted} | {too_many}
--   | {diverged, how many children the task has} | nil (the lease is lost)
local tenant = args.tenant
if not is_held(fetch(KEY.SESSION, tenant, args.session), args.epoch, args.run) then return false end
local parent, child = fetch(KEY.RUN, tenant, args.run), fetch(KEY.RUN, tenant, args.child)
local verdict = child and "found" or "started"
local visits = args.task and parent.visits and parent.visits[args.task] or {}

local function note_visit()
  if not args.task then return end
  parent.visits = parent.visits or {}
  parent.visits[args.task], visits[args.child] = visits, args.visit
end

if not child then
  parent.children = parent.children or {}
  for _, id in ipairs(parent.children) do
    if id == args.child then
      note_visit()
      save()
      return {"deleted"}
    end
  end
  local diverged, count = args.replaces, 0
  for _, visit in pairs(visits) do diverged, count = diverged or visit ~= args.visit, count + 1 end
  if diverged and args.task and not args.may_diverge then return {"diverged", count} end
  if #parent.children >= args.max_children then return {"too_many"} end
  local place = elsewhere(tenant .. " " .. args.child_session)
  if place then return place end
  local session = ensure_session(tenant, args.child_session)
  local record = {agent = args.agent, user = parent.user, priority = parent.priority, version = args.version}
  record.parent, record.root = parent.id, parent.root or parent.id
  record.trace, record.span, record.origin = parent.trace, args.span, args.origin
  child, session.child = create_run(session, args.child, record, args.spec, args.timeout_ms), true
  table.insert(parent.children, child.id)
  if join_session_queue(child) then make_ready(child) end
elseif child.state == RunState.FAILED and child.parent_retries ~= parent.retries and rejoin_session_queue(child) then
  reopen(child)
end
note_visit()
-- A child that is still on its way to failing has not had this retry yet.
if child.stop ~= StopKind.PARENT_FAILED then child.parent_retries = parent.retries end
if parent.stop then stop_children(parent, parent.stop) end
save()
return {verdict, describe_run(child), parent.stop or StopKind.UNSPECIFIED}
