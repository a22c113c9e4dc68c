-- Replace a customer's limits. In: account, limits (a name and a number for each that is set).
define('set_limits', function(p)
  call('DEL', K.limits(p.account))
  for name, value in pairs(p.limits) do call('HSET', K.limits(p.account), name, value) end
end)

-- Look again at some customers' waiting work, after their limits have changed. In: tenant, customers.
define('unpark', function(p)
  for _, customer in ipairs(p.customers) do unpark(p.tenant .. ':' .. customer) end
  admit()
end)

-- Set or clear a group's limit. Its spending is counted only while it has one, so a new limit starts
-- from what the group had spent before `day`, and from the meter's rows since.
-- In: tenant, group, usd (none to clear it), spent_before, day.
define('set_group_limit', function(p)
  local key = K.group_limit(p.tenant, p.group)
  if not p.usd then return call('DEL', key) end
  if call('HSET', key, 'usd', p.usd) == 0 then return end
  local spent = p.spent_before
  for day = p.day, usage.today() do
    local row = usage.rows(K.meter(day, p.tenant), 'groups\n\n' .. p.group .. '\n')[1]
    if row then spent = spent + usage.counts_of(row)[usage.COST] end
  end
  call('HSET', key, 'spent', spent)
end)
