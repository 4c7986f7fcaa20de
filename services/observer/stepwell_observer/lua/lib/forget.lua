local function forget_session()
  local runs = key(KEY.RUNS, args.tenant, args.session)
  for _, run in ipairs(call("SMEMBERS", runs)) do call("UNLINK", key(KEY.STEPS, args.tenant, run)) end
  call("UNLINK", runs, key(KEY.BLOBS, args.tenant, args.session))
end
