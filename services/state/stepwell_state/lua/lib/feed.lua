-- Past its bound the feed drops its oldest entry, so that an absent observer stops no run.
local function feed(entry, position)
  call("XADD", key(KEY.FEED), "MAXLEN", args.feed_entries, "*", "entry", entry, "position", position)
end
