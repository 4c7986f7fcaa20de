-- Change an account's limit, or reset its breaker.
-- Uses: accounts, overrides
-- Replies: the account
local account = open_account(args.account)
change_limit(account)
if args.reset then account.closes, account.recent = nil, nil end
save_account(account)
return describe_account(account)
