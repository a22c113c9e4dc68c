-- Which commands this user may not run on Tidewire's keys and channels. It runs none of them.
-- In: a name with Tidewire's prefix; then the commands. Out: those that are denied or unknown.

redis.register_function{
  function_name = LIBRARY .. '_missing_rights',
  flags = {'no-writes', 'allow-oom'},
  callback = function(_, args)
    local name, missing = args[1], {}
    -- Some managed services leave this function out. There, a missing right shows at its first use.
    for i = 2, redis.acl_check_cmd and #args or 0 do
      local known, allowed = pcall(redis.acl_check_cmd, args[i], name, name, name, name)
      if not (known and allowed) then missing[#missing + 1] = args[i] end
    end
    return missing
  end,
}
