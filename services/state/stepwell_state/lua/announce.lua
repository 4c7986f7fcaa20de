-- Renew or end a scheduler's membership of the ring, and forget the members that have lapsed.
-- Uses: hints
-- Replies: {RingMember, ...}
local members = key(KEY.MEMBERS)
local ring, changed = {}, false

local function read(packed)
  return packed and cmsgpack.unpack(packed)
end

if args.lease_ms > 0 and args.name ~= "" then
  local before = read(call("HGET", members, args.name))
  changed = not before or before.routing ~= args.routing or before.expires <= now_ms()
  local entry = {member = args.member, routing = args.routing, expires = now_ms() + args.lease_ms}
  call("HSET", members, args.name, cmsgpack.pack(entry))
else
  changed = call("HDEL", members, args.name) == 1
end

for name, packed in pairs(read_hash(members) or {}) do
  local entry = read(packed)
  if entry.expires > now_ms() then
    ring[#ring + 1] = entry.member
  else
    call("HDEL", members, name)
    changed = true
  end
end
if changed then hint("ring") end
return ring
