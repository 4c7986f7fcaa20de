local function forget_session()
  local runs, shelves = key(KEY.RUNS, args.tenant, args.session), key(KEY.SHELVES, args.tenant, args.session)
  for _, run in ipairs(call("SMEMBERS", runs)) do call("UNLINK", key(KEY.RECORDS, args.tenant, run)) end
  for _, shelf in ipairs({"0", unpack(call("ZRANGE", shelves, 0, -1))}) do
    call("UNLINK", key(KEY.BLOBS, args.tenant, args.session, shelf))
  end
  call("UNLINK", runs, shelves)
end
