-- Setting limits, and what other shards ask of an owner's home. `lua/accounts.lua` explains both.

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

-- Set or clear a group's limit. A new limit starts from what the group has already spent: this shard's
-- rows from `day` on, and at its home, `spent_before` that day.
-- In: tenant, group, usd (none to clear it), spent_before, day.
define('set_group_limit', function(p)
  local key = K.group_limit(p.tenant, p.group)
  if not p.usd then return call('DEL', key) end
  if call('HSET', key, 'usd', p.usd) == 0 then return end
  local spent = accounts.is_home(accounts.group_of(p)) and p.spent_before or 0
  for day = p.day, usage.today() do
    local row = usage.rows(K.meter(day, p.tenant), 'groups\n\n' .. p.group .. '\n')[1]
    if row then spent = spent + usage.counts_of(row)[usage.COST] end
  end
  if spent > 0 then accounts.spend_in_group(p, spent) end
end)

-- Remove a customer's limits and its recent spending. In: account.
define('erase_account', function(p)
  call('DEL', K.limits(p.account), K.tickets(p.account), K.ticket_times(p.account))
  for day = usage.today() - 3, usage.today() + 1 do
    call('DEL', K.spent(day, p.account), K.spent_usd(day, p.account))
  end
end)

-- Take a customer off a batch's members that have ended, so that what they cost is later metered under
-- no customer. In: tag, account.
define('erase_from_batch', function(p)
  local members = call('HGETALL', K.members(p.tag))
  for i = 1, #members, 2 do
    local id, member = members[i], cjson.decode(members[i + 1])
    if member.account == p.account and not is_live(load(id)) then
      if member.reserved_by then release(from_plan(id, member.reserved_by)) end
      member.account, member.customer, member.reserved_by = nil, nil, nil
      call('HSET', K.members(p.tag), id, cjson.encode(member))
    end
  end
end)

-- Hold room for a create on another shard. In: the question. Out: 0, or a refusal.
define('take_tickets', function(_, args)
  local asked = cjson.decode(args[2])
  local owners = accounts.owners_of(asked.g)
  for _, owner in ipairs(owners) do accounts.drop_ticket(owner, asked.g.id) end
  local refusal = accounts.refusal_here(asked.g, asked.replaced)
  if refusal then return refusal end
  for _, owner in ipairs(owners) do
    if accounts.is_home(owner) then accounts.take_ticket(owner, asked.g) end
  end
end)

-- Give back that room, since the create didn't happen. In: the question.
define('drop_tickets', function(_, args)
  local g = cjson.decode(args[2]).g
  for _, owner in ipairs(accounts.owners_of(g)) do accounts.drop_ticket(owner, g.id) end
end)

-- In: the question. Out: 1 if a budget here has no room for another of that generation's requests.
define('is_over_budget', function(_, args)
  local g = cjson.decode(args[2]).g
  accounts.drop_lapsed_tickets(g)
  return accounts.is_over(g) and 1
end)
