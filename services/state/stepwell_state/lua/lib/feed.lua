-- Past its bound the feed drops its oldest entry, so that an absent observer stops no run.
local function feed(entry, position, agent, user)
  local fields = {"entry", entry, "position", position, "agent", agent or "", "user", user or ""}
  call("XADD", key(KEY.FEED), "MAXLEN", args.feed_entries, "*", unpack(fields))
end
