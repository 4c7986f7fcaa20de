-- A hint tells schedulers at once what their next sweep or heartbeat would. Nothing depends on its arrival.
local function hint(...)
  call("PUBLISH", KEY.HINTS, cmsgpack.pack({...}))
end

-- With a `writer`, the change is only new events, which that holder has already.
local function notify_followers(run, writer)
  local followers = call("HGETALL", key(KEY.FOLLOWERS, run.tenant, run.id))
  for i = 1, #followers, 2 do
    if not writer or (followers[i + 1] == "events" and followers[i] ~= writer) then
      hint("changed", followers[i], run.tenant, run.id)
    end
  end
end

-- Past its bound the feed drops its oldest entry, so that an absent observer stops no run.
local function append_to_feed(...)
  call("XADD", key(KEY.FEED), "*", ...)
  local dropped = call("XTRIM", key(KEY.FEED), "MAXLEN", args.feed_entries)
  if dropped > 0 then call("HINCRBY", key(KEY.COUNTERS), "dropped", dropped) end
end
