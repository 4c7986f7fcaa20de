-- Sessions and runs, each one MessagePack string: one command reads it, one writes it, and it is smaller than a hash.
-- A script changes the tables that `fetch` gives it, and ends with `save`. A field that does not apply is absent.
--
-- A session has:
--   created, agent, assistant, user, last_run, bytes, pruned   as in Session and Claim; times are in microseconds
--   newest                  the run that it accepted last
--   updated                 when its last run last changed, if that run has been deleted
--   trace_garbage           a run of it was deleted while another was held, as in `collect_trace_content`
--   maker                   the token of the request that made it
--   epoch                   what a writer must hold
--   held                    the run that holds the epoch, or "" for a writer that is not a run
--   holder, token           the claimant of that run
--   number, first           the epoch's last commit, and the sequence of that commit's first event
--   writer, previous        the epochs of the last claim or opening, and of the one before
--   moved                   the epoch of the last claim or edit
--   unfinished, undo        the run whose open calls the next run must close, and the runs that it must undo
--   revoked                 {epoch, run, reports left} of the last lease that lapsed
--   stored, has_blobs, has_attributes   it has checkpoints, blobs or attributes, so their keys must exist
--   condemned               its deletion has begun
--   spent, override         its budget, as in `accounts.lua`, but with one amount for all time
--   retuned                 its limit or that of one of its runs has been changed at run time
--   child                   it was made for a child run, and so lasts as long as the session of that run's parent
--   ephemeral, discard      as in AcceptRunRequest, of its latest run; and when it is therefore to be deleted
--   idle                    when it was last written, while all its runs are final
--   ttl, keeps_latest       its time to live, and whether that prunes it instead of deleting it
--   expires, swept          when that is next due; and the `revision` that the last pruning left
--   revision, value_terms   how often its checkpoints have changed, and the search terms of its state, if known
--   journal_may_move, recall   its journal may be in SQL; and the same, for the last claim
--
-- A run has:
--   session, agent, user, priority, state, reason, activity, segment, attempt, created, updated, start, deadline,
--   version, usage, checkpoint, sequence, traced, crashes, retries   as in Run, StoredRun and Claim
--   assistant, assistant_version   as in Run
--   replaced                {agent, assistant} that its session had before it, if they were not its own
--   trace, span             the trace that it has joined, and the span that started it
--   phases                  its first phase and its latest, each packed as PHASE
--   tools                   the set of the tools that it has called
--   open                    the calls that are under way, as in CommitRequest
--   fingerprint             of the request that made it
--   delayed                 its IfBusy, while it has yet to join its session's queue
--   stop                    the StopKind that it has yet to obey
--   undo                    a rollback has cancelled it
--   undone                  a cancel has asked for its rollback; unlike `undo`, this outlasts its end
--   hidden, deleted         its segments that the HTTP API has deleted; and it is deleted, as in `remove_run.lua`
--   undid                   the runs that it has undone
--   version_changes         {from, to, time} of each VersionChange
--   wrote_version           the agent's version at its last checkpoint
--   usage_before            its usage at the last retry
--   released                {epoch, number, first} of the last commit that released it
--   moved                   the session's, when it failed
--   spent, override         as a session's
--   shortfall               {scope, id, need} of the budget on which it is paused
--   parent, root, children  the ids of the runs above and below it, which are all in its partition
--   origin                  the checkpoint from which its parent started it
--   parent_retries          its parent's `retries` when it was last started
--   awaits                  it is paused because its children are
--   delegated               for a root, what the runs below it have spent
--   shares                  for a root, by run: {epoch, number, steps, spent, reserved}, as in ShareLimitsRequest
--   webhooks, supersedes, obeyed   as in AcceptRunRequest and Claim
--   pushes, last_push       its push configs, as in `set_push_config.lua`; and the last number that one was given
--   is_steer                it was submitted with IfBusy.STEER
--   steers, next            the runs that wait to steer it, oldest first; and the one that its end has left to start
--   steering                the run that it waits to steer or, once it is deleted, the run that took its messages
--   lifetime                while it waits to steer, the milliseconds that it gets if it has to run by itself
--   labelled                it has labels
--   restored                it is held, or is to be, since it was unfinished in a backup
-- Uses: directory

-- State, reason, attempt and time.
local PHASE, PHASE_SIZE, KEPT_PHASES = ">BBI4d", 14, 100

local fetched = {}

-- A record's `tenant` and `id` are in its key, so they are not stored again.
local function track_record(format, tenant, id, record)
  fetched[key(format, tenant, id)] = setmetatable(record, {__index = {tenant = tenant, id = id, format = format}})
  return record
end

local function fetch(format, tenant, id)
  local name = key(format, tenant, id)
  if fetched[name] then return fetched[name] end
  local packed = call("GET", name)
  return packed and track_record(format, tenant, id, cmsgpack.unpack(packed))
end

-- How a partition's sorted sets name a record. Neither part holds a space, since both are escaped.
local function name_of(record)
  return record.tenant .. " " .. record.id
end

local function note_change(kind, name)
  call("ZADD", key(KEY.CHANGED), 0, kind .. " " .. name)
end

local function notify_session_followers(name)
  local followers = key(KEY.SESSION_FOLLOWERS, name)
  local holders = call("HKEYS", followers)
  for _, holder in ipairs(holders) do call("PUBLISH", KEY.HINTS, cmsgpack.pack({"session", holder, name})) end
  if holders[1] then call("DEL", followers) end
end

local function save()
  local sessions = {}
  for name, record in pairs(fetched) do
    call("SET", name, cmsgpack.pack(record))
    if record.format == KEY.RUN then
      note_change("run", name_of(record))
      sessions[record.tenant .. " " .. record.session] = true
    elseif record.format == KEY.SESSION then
      sessions[name_of(record)] = true
    end
  end
  for name in pairs(sessions) do
    note_change("session", name)
    note_write(name)
    notify_session_followers(name)
  end
end

local function key_of(format, record)
  return key(format, record.tenant, record.id)
end

local function erase(format, record)
  fetched[key_of(format, record)] = nil
  call("UNLINK", key_of(format, record))
end

-- Any script that is told its `session` replies as `elsewhere` says, and does nothing, unless that session is in Redis
-- or does not exist.
if args.session and not fetch(KEY.SESSION, args.tenant, args.session) then
  local place = elsewhere(args.tenant .. " " .. args.session)
  if place then return place end
end

-- The body of a script that reads some records of each partition.
local function read_each(format, describe)
  return across(function(ids)
    local views = {}
    for i, id in ipairs(ids) do
      local record = fetch(format, args.tenant, id)
      views[i] = record and describe(record)
    end
    return views
  end)
end

local function session_of(run)
  return fetch(KEY.SESSION, run.tenant, run.session)
end

local function is_held(session, epoch, run_id)
  return session and session.epoch == epoch and session.held == run_id
end

-- The scripts rely on the order of RunState: the final states come last, and PAUSED just before them.
local function is_final(state)
  return state >= RunState.SUCCEEDED
end

-- The run whose limits this one shares. A child outlives its root only for the moment that its own deletion takes.
local function root_of(run)
  return run.root and fetch(KEY.RUN, run.tenant, run.root) or run
end

local function live_children(run)
  local live = {}
  for _, id in ipairs(run.children or {}) do
    local child = fetch(KEY.RUN, run.tenant, id)
    if child and not is_final(child.state) then live[#live + 1] = child end
  end
  return live
end

-- For amounts, as in `accounts.lua`. One that is absent is zero.
local function plus(amount, other, sign)
  amount, other, sign = amount or {0, 0}, other or {0, 0}, sign or 1
  return {amount[1] + sign * other[1], amount[2] + sign * other[2]}
end

local function revision_field(tenant)
  return "budgets:" .. tenant
end

local function budgets_revision(tenant)
  return tonumber(call("HGET", key(KEY.COUNTERS), revision_field(tenant)))
end

-- For a child, the run and the session whose budgets it spends.
local function describe_payer(run)
  if not run.root then return nil end
  local root = root_of(run)
  return {id = root.id, record = root, session = session_of(root)}
end

local function describe_shortfall(run)
  return {run.tenant, run.id, run.segment, run.shortfall.scope, run.shortfall.id, run.shortfall.need}
end

local function label(run, segment, labels)
  run.labelled = true
  call("HSET", key_of(KEY.LABELS, run), segment, labels)
end

-- Each is {id, number, spec}. A session's runs are created at rising times, which therefore number them.
local function describe_steers(run, after)
  local described = {}
  for _, id in ipairs(run and run.steers or {}) do
    local steer = fetch(KEY.RUN, run.tenant, id)
    local spec = steer and steer.created > after and call("HGET", key_of(KEY.DETAILS, steer), "spec")
    if spec then described[#described + 1] = {id, steer.created, spec, steer.written_by and 1 or 0} end
  end
  return described[1] and described
end

local function describe_run(run)
  local view = {id = run.id, record = run}
  if run.state == RunState.QUEUED and not run.delayed then
    local first = call("LINDEX", key(KEY.SESSION_QUEUE, run.tenant, run.session), 0)
    view.blocked_by = first ~= run.id and first or nil
  elseif run.state >= RunState.PAUSED then
    view.outcome = call("HGET", key_of(KEY.DETAILS, run), "outcome") or nil
  end
  return cmsgpack.pack(view)
end
