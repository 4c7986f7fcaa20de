-- Read the format of a service's data. An empty Redis gets the present one.
-- Replies: {version, stage or nil}
if call("EXISTS", key(KEY.VERSION)) == 0 then
  go_on_if_full()
  call("SET", key(KEY.VERSION), args.version)
  call("SET", key(KEY.STAGE), "new")
end
return {tonumber(call("GET", key(KEY.VERSION))), call("GET", key(KEY.STAGE))}
