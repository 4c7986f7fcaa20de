-- Take or renew the lease on a service's migration or, with `done`, say that its data is ready.
-- Replies: yours | taken | ready
if call("GET", key(KEY.STAGE)) == "ready" then return "ready" end
if (call("GET", key(KEY.MIGRATOR)) or args.holder) ~= args.holder then return "taken" end
go_on_if_full()
call("SET", key(KEY.VERSION), args.version)
if args.done then
  call("SET", key(KEY.STAGE), "ready")
  call("DEL", key(KEY.MIGRATOR))
  return "ready"
end
call("SET", key(KEY.MIGRATOR), args.holder, "PX", args.lease_ms)
return "yours"
