-- Tell the observer that a user has been erased, behind whatever steps of that user a partition's feed still holds.
-- Uses: hints
-- Replies, for each partition: nil
return across(function()
  go_on_if_full()
  if call("XLEN", key(KEY.FEED)) > 0 then append_to_feed("entry", args.entry, "user", args.user) end
end)
