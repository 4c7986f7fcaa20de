-- Delete each partition's entries below an id, if one is given, then lease the feed to the reader and read the next
-- ones.
-- Replies, for each partition: {the last entry's id, {{id, its fields and values}, ...}} | nil
return across(function(keep_from)
  local feed, lease = key(KEY.FEED), key(KEY.FEED_READER)
  if keep_from then call("XTRIM", feed, "MINID", keep_from) end
  if call("XLEN", feed) == 0 then
    if keep_from then call("DEL", lease) end
    return false
  end
  if (call("GET", lease) or args.reader) ~= args.reader then
    -- It would be longer than this only if the clock had gone back.
    call("PEXPIRE", lease, args.lease_ms, "LT")
    return false
  end
  call("SET", lease, args.reader, "PX", args.lease_ms)

  local last, entries, size = "0-0", {}, 0
  -- A few at a time, since one entry can be megabytes.
  repeat
    local chunk = call("XRANGE", feed, "(" .. last, "+", "COUNT", 16)
    for _, entry in ipairs(chunk) do
      if size < args.size then
        last, size = entry[1], size + #entry[2][2]
        entries[#entries + 1] = entry
      end
    end
  until #chunk < 16 or size >= args.size
  return {last, entries}
end)
