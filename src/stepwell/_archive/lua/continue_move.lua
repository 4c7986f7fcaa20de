-- Read the next part of a family that is being copied, unless it has changed since the copy began.
-- Uses: copying
-- Replies: {fragments, the next position or false} packed | nil (it has changed)
if not is_unchanged(args.members, args.version) then return false end
go_on_if_full()
lease_move(args.members[1])
return cmsgpack.pack({read_fragments(args.others, args.position)})
