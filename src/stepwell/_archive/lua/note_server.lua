-- Say whether this Redis process has yet to be checked against SQL, or with `checked` note that one has been.
-- Replies: the process's id | nil (it has been checked)
local server = string.match(call("INFO", "server"), "\nrun_id:(%w+)") or "unknown"
if args.checked then
  go_on_if_full()
  call("SET", key(KEY.CHECKED), args.checked)
end
return call("GET", key(KEY.CHECKED)) ~= server and server
