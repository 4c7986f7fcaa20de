-- Give markers to the `copies` that SQL has, each {name, version}, and drop the markers of `gone`.
-- A live session stays, unless its copy was made at a time that this Redis has not seen.
-- Uses: copying
-- Replies: nil
if not is_still_out_of_step() then return false end
go_on_if_full()
for _, copy in ipairs(args.copies) do
  local name, version = unpack(copy)
  local live = keys_of(name)
  local is_superseded = live and args.issued > 0 and version > args.issued
  if is_superseded then
    prepare_discard(name)
    free_keys(live.records)
    free_keys(live.others)
  end
  if is_superseded or not live then mark_archived(name, version) end
end
for _, marker in ipairs(args.gone) do call("HDEL", key(KEY.DIRECTORY), marker) end
return false
