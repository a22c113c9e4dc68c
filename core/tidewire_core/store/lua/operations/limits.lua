-- Replace a customer's limits. In: account, limits (a name and a number for each that is set).
define('set_limits', function(p)
  call('DEL', K.limits(p.account))
  for name, value in pairs(p.limits) do call('HSET', K.limits(p.account), name, value) end
end)

-- Look again at an account's waiting work, after its limits have changed. In: account.
define('unpark', function(p)
  unpark(p.account)
  admit()
end)
