-- Read accounts, whether or not they have been used.
-- Uses: accounts
-- Replies: {account, ...}
local found = {}
for i, name in ipairs(args.accounts) do found[i] = describe_account(open_account(name)) end
return found
