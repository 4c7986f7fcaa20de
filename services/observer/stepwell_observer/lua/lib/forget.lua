-- Delete a session's trace records, and all its content buckets.
local function forget_session()
  local runs, buckets = key(KEY.RUNS, args.tenant, args.session), key(KEY.CONTENT_BUCKETS, args.tenant, args.session)
  for _, run in ipairs(call("SMEMBERS", runs)) do call("UNLINK", key(KEY.RECORDS, args.tenant, run)) end
  for _, bucket in ipairs({"0", unpack(call("ZRANGE", buckets, 0, -1))}) do
    call("UNLINK", key(KEY.BLOBS, args.tenant, args.session, bucket))
  end
  call("UNLINK", runs, buckets)
end
