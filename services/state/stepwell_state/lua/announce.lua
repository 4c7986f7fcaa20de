-- Renew or end a scheduler's membership of the ring, and note which members have lapsed. With no name, only the latter.
-- A member that has been silent for `silent_ms` lapses at once if it is `suspected`, or if another has its address.
-- Uses: hints
-- Replies: {members, the holder that was found dead or nil}, where each member is
--   {RingMember, 1 if it is live or else 0, 1 if it holds its versions or else 0, {agent, time, ...}}
--
-- An entry has, besides the fields of its announcement:
--   deployed   by agent, when its version was deployed; a kept member has none
--   heard      when it last announced itself
--   lost       when it was found to have lapsed, which after an outage of Redis is long after it did
local members = key(KEY.MEMBERS)
-- A scheduler that comes back under its name within this time has been restarted, and not deployed.
local REMEMBERED_MS = 86400000
local entries, changed = {}, false

local function store(name, entry)
  entries[name] = entry
  if entry then call("HSET", members, name, cmsgpack.pack(entry)) else call("HDEL", members, name) end
end

-- One that drains on purpose has given up its versions, however it ends.
local function has_retired(entry)
  return entry.draining and not entry.restarting
end

local function holds_its_versions(entry)
  return not has_retired(entry) and (not entry.lost or now_ms() < entry.lost + entry.wait_ms)
end

local function lapse(name, entry)
  entry.lost, changed = now_ms(), true
  store(name, not has_retired(entry) and entry or nil)
end

-- A version is deployed by its first scheduler. One that joins that, or takes its place after a crash, keeps its time.
local function deploy_time(agent, version)
  local inherited, latest = nil, 0
  for name, other in pairs(entries) do
    local time = other.deployed[agent]
    latest = math.max(latest, time or 0)
    if time and other.agents[agent] == version and other.deploy_id == args.entry.deploy_id
      and (name == args.name or holds_its_versions(other)) then
      inherited = math.max(inherited or 0, time)
    end
  end
  return inherited or math.max(now_ms(), latest + 1)
end

for name, packed in pairs(read_hash(members) or {}) do
  local entry = cmsgpack.unpack(packed)
  entries[name] = entry
  if not entry.deployed or (entry.lost and entry.lost + math.max(REMEMBERED_MS, entry.wait_ms) < now_ms()) then
    store(name, nil)
  elseif not entry.lost and entry.expires <= now_ms() then
    lapse(name, entry)
  end
end

local entry, before, dead = args.entry, entries[args.name], false
if before and before.heard and before.heard <= now_ms() - args.silent_ms then
  local is_replaced = entry and entry.address == before.address and entry.holder ~= before.holder
  dead = (is_replaced or args.suspected == before.holder) and before.holder
  if dead and not before.lost then lapse(args.name, before) end
end
if entry and args.name ~= "" and (args.lease_ms > 0 or before) then
  if before and not before.lost and before.routing == entry.routing then
    entry.deployed = before.deployed
  else
    entry.deployed, changed = {}, true
    for agent, version in pairs(entry.kept and {} or entry.agents) do
      entry.deployed[agent] = deploy_time(agent, version)
    end
  end
  entry.heard, entry.expires = now_ms(), now_ms() + args.lease_ms
  if args.lease_ms > 0 then
    store(args.name, entry)
  elseif entry.restarting then
    lapse(args.name, entry)
  else
    store(args.name, nil)
    changed = true
  end
end
if changed then hint("ring") end

local ring = {}
for _, one in pairs(entries) do
  if not one.lost or holds_its_versions(one) then
    local times = {}
    for agent, time in pairs(one.deployed) do
      times[#times + 1], times[#times + 2] = agent, time
    end
    ring[#ring + 1] = {one.member, one.lost and 0 or 1, holds_its_versions(one) and 1 or 0, times}
  end
end
return {ring, dead}
