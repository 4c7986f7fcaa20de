-- Read some runs of each partition.
-- Uses: records
-- Replies, for each partition: {run or nil, ...}
return across(function(ids)
  local runs = {}
  for i, id in ipairs(ids) do
    local run = fetch(KEY.RUN, args.tenant, id)
    runs[i] = run and describe_run(run)
  end
  return runs
end)
