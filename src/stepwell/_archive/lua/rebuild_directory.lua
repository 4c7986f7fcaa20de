-- Give markers to the `copies` that SQL has, each {name, version}, and drop the markers of `gone`.
-- A live session stays, unless its copy was made at a time that this Redis has not seen. A marker gives way to an
-- earlier copy only if SQL `is_restored`, since a wrong database_url must take no conversation back.
-- Uses: copying
-- Replies: the names of the sessions that have gone back to an earlier copy
local rewound = {}
if not is_still_out_of_step() then return rewound end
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
  local is_earlier = version < (tonumber(call("HGET", key(KEY.DIRECTORY), marker_of(name))) or 0)
  if is_superseded or (not live and (args.is_restored or not is_earlier)) then
    mark_archived(name, version)
    if is_earlier then table.insert(rewound, name) end
  end
end
for _, marker in ipairs(args.gone) do call("HDEL", key(KEY.DIRECTORY), marker) end
return rewound
