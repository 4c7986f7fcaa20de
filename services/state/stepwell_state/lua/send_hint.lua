-- Publish a hint that no transition causes.
-- Uses: hints
-- Replies: nil
hint(unpack(args.hint))
