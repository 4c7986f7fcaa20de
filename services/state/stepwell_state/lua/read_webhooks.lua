-- Read some webhooks of each partition.
-- Uses: records, webhooks
-- Replies, for each partition: {webhook or nil, ...}
return read_each(KEY.WEBHOOK, describe_webhook)
