-- Read some runs of each partition.
-- Uses: records
-- Replies, for each partition: {run or nil, ...}
return read_each(KEY.RUN, describe_run)
