-- Limits, and the budgets among them.
--
-- A generation reserves the most that its request should cost, and a budget takes it only if that fits
-- beside what is spent and what others have reserved. Dollars are counted in nanodollars.
--
-- A customer or a group is an owner. Every shard has a copy of its limits, but only its home shard counts
-- against them. A create on another shard first gets a ticket there, which holds the room until word of
-- the reservation arrives. If that never comes, the ticket lapses.

local accounts = {TICKET_MS = 30000}

-- The customer's own limit, else the tenant's default, else nil.
local function limit_of(g, name)
  if not g.account then return nil end
  return tonumber(call('HGET', K.limits(g.account), name) or call('HGET', K.limits(g.tenant .. ':*'), name))
end

local function adjust(owner, field, by)
  if owner then count(K.account(owner), field, by) end
end

function accounts.group_of(g)
  return g.group and g.tenant .. '\n' .. g.group
end

function accounts.owners_of(g)
  if g.account then return {g.account, accounts.group_of(g)} end
  return {accounts.group_of(g)}
end

function accounts.is_home(owner)
  return owner and home_of(owner) == shard
end

-- JSON would round a number to 14 digits.
function accounts.exactly(amount)
  return string.format('%d', amount or 0)
end

function accounts.take_ticket(owner, g)
  local key, times = K.tickets(owner), K.ticket_times(owner)
  call('HSET', key, g.id, accounts.exactly(g.reserve) .. ' ' .. accounts.exactly(g.reserve_usd))
  count(key, 'reserved', g.reserve)
  count(key, 'reserved_usd', g.reserve_usd)
  call('ZADD', times, now + accounts.TICKET_MS, g.id)
  call('PEXPIRE', key, accounts.TICKET_MS)
  call('PEXPIRE', times, accounts.TICKET_MS)
end

function accounts.drop_ticket(owner, id)
  call('ZREM', K.ticket_times(owner), id)
  local tokens, usd = string.match(call('HGET', K.tickets(owner), id) or '', '(%d+) (%d+)')
  if not tokens then return end
  call('HDEL', K.tickets(owner), id)
  count(K.tickets(owner), 'reserved', -tokens)
  count(K.tickets(owner), 'reserved_usd', -usd)
end

handles('reserved', function(m)
  if SHARDS > 1 then accounts.drop_ticket(m.owner, m.id) end
  adjust(m.owner, 'reserved', number(m.tokens))
  adjust(m.owner, 'reserved_usd', number(m.usd))
end)

-- The index of queued work has only this shard's, so the other shards' is counted.
handles('queued', function(m)
  adjust(m.account, 'queued', m.by)
end)

-- The lifecycle pairs each reserve with one release.
local function reserve(g, sign)
  sign = sign or 1
  for _, owner in ipairs(accounts.owners_of(g)) do
    local tokens, usd = accounts.exactly(sign * g.reserve), accounts.exactly(sign * (g.reserve_usd or 0))
    tell(home_of(owner), 'reserved', {owner = owner, id = g.id, tokens = tokens, usd = usd})
  end
end

local function release(g)
  reserve(g, -1)
end

function accounts.reserved(owner, field)
  return number(call('HGET', K.account(owner), field)) + number(call('HGET', K.tickets(owner), field))
end

-- Those of g's budgets that this shard counts. `amount` names the field of a plan that holds what it
-- reserves, and `owner` the field that says whose budget it is.
function accounts.budgets_of(g)
  local budgets, at_home, group = {}, accounts.is_home(g.account), accounts.group_of(g)
  local tokens, usd = at_home and limit_of(g, 'tokens_per_day'), at_home and limit_of(g, 'usd_per_day')
  if tokens then
    budgets[#budgets + 1] = {
      name = 'tokens_per_day', amount = 'reserve', owner = 'account', limit = tokens,
      spent = number(call('GET', K.spent(usage.today(), g.account))),
      reserved = accounts.reserved(g.account, 'reserved'),
    }
  end
  if usd then
    budgets[#budgets + 1] = {
      name = 'usd_per_day', amount = 'reserve_usd', owner = 'account', limit = usd,
      spent = number(call('GET', K.spent_usd(usage.today(), g.account))),
      reserved = accounts.reserved(g.account, 'reserved_usd'),
    }
  end
  local whole = accounts.is_home(group) and call('HMGET', K.group_limit(g.tenant, g.group), 'usd', 'spent')
  if whole and whole[1] then
    budgets[#budgets + 1] = {
      name = 'usd', amount = 'reserve_usd', owner = 'group', limit = number(whole[1]),
      spent = number(whole[2]),
      reserved = accounts.reserved(group, 'reserved_usd'),
    }
  end
  return budgets
end

function accounts.cannot_count(budget, g)
  return g.unpriced and budget.amount == 'reserve_usd'
end

-- Whether a budget here has no room for another of g's requests. Its own reservation is among those counted.
function accounts.is_over(g)
  for _, budget in ipairs(accounts.budgets_of(g)) do
    if accounts.cannot_count(budget, g) or budget.spent + budget.reserved > budget.limit then return true end
  end
  return false
end

function accounts.queue_refusal(g, replaced)
  local most = accounts.is_home(g.account) and limit_of(g, 'max_queued')
  if not most then return nil end
  local queued = call('ZCARD', K.index(g.tenant, 'queued', 'customer:' .. g.customer))
    + number(call('HGET', K.account(g.account), 'queued')) + call('ZCARD', K.ticket_times(g.account))
  for _, other in ipairs(replaced) do
    if other.account == g.account and other.status == 'queued' then queued = queued - 1 end
  end
  if queued >= most then return {'queue', most} end
end

-- The details are the cause, the budget's name, limit and spending, and the milliseconds to midnight.
-- The cause is 'unpriced', 'spent', or 'reserved' if the room will come back as others end.
function accounts.budget_refusal(g, replaced)
  local budgets = accounts.budgets_of(g)
  local function first(cause, applies)
    for _, budget in ipairs(budgets) do
      if applies(budget, budget.limit - budget.spent - (g[budget.amount] or 0)) then
        return {'budget', {cause, budget.name, budget.limit, budget.spent, DAY_MS - now % DAY_MS}}
      end
    end
  end
  local function reserved_by_others(budget)
    local reserved = budget.reserved
    for _, other in ipairs(replaced) do
      if other[budget.owner] == g[budget.owner] and other.phase ~= 'paused' then
        reserved = reserved - (other[budget.amount] or 0)
      end
    end
    return reserved
  end
  return first('unpriced', function(budget) return accounts.cannot_count(budget, g) end)
    or first('spent', function(_, room) return room < 0 end)
    or first('reserved', function(budget, room) return room < reserved_by_others(budget) end)
end

function accounts.drop_lapsed_tickets(g)
  for _, owner in ipairs(SHARDS > 1 and accounts.owners_of(g) or {}) do
    for _, id in ipairs(due(K.ticket_times(owner), 1000)) do accounts.drop_ticket(owner, id) end
  end
end

-- Why a limit that this shard counts has no room for a new generation, or nil.
function accounts.refusal_here(g, replaced)
  accounts.drop_lapsed_tickets(g)
  return accounts.queue_refusal(g, replaced) or accounts.budget_refusal(g, replaced)
end

-- All that another shard needs to know of a generation.
function accounts.summary(g)
  return {
    id = g.id, tenant = g.tenant, customer = g.customer, account = g.account, group = g.group,
    reserve = g.reserve, reserve_usd = g.reserve_usd or 0, unpriced = g.unpriced, phase = g.phase, status = g.status,
  }
end

-- If other shards count any of g's limits: {'ask', their numbers, the question to put to each}.
function accounts.question(g, replaced)
  if SHARDS == 1 then return nil end
  local homes, group = {}, accounts.group_of(g)
  local has_limits = limit_of(g, 'usd_per_day') or limit_of(g, 'tokens_per_day') or limit_of(g, 'max_queued')
  if has_limits and not accounts.is_home(g.account) then homes[1] = home_of(g.account) end
  local has_limit = group and call('EXISTS', K.group_limit(g.tenant, g.group)) == 1
  if has_limit and not accounts.is_home(group) and home_of(group) ~= homes[1] then
    homes[#homes + 1] = home_of(group)
  end
  if not homes[1] then return nil end
  local others = {}
  for i, other in ipairs(replaced) do others[i] = accounts.summary(other) end
  return {'ask', homes, cjson.encode({g = accounts.summary(g), replaced = others})}
end

-- Why a create can't go ahead yet, or nil. `replaced` are the generations that it would cancel.
local function account_refusal(g, replaced, has_tickets)
  local refusal = accounts.refusal_here(g, replaced)
  if refusal or has_tickets then return refusal end
  return accounts.question(g, replaced)
end

-- Whether there is no room for another of g's requests: 1, 0, or a question for other shards.
local function budget_verdict(g)
  return accounts.is_over(g) and 1 or accounts.question(g, {}) or 0
end

handles('customer spent', function(m)
  for key, amount in pairs({[K.spent(m.day, m.account)] = m.tokens, [K.spent_usd(m.day, m.account)] = m.usd}) do
    call('INCRBY', key, amount)
    call('PEXPIRE', key, 2 * DAY_MS, 'NX')
  end
end)

handles('group spent', function(m)
  local key = K.group_limit(m.tenant, m.group)
  if call('EXISTS', key) == 1 then call('HINCRBY', key, 'spent', m.usd) end
end)

-- A group's spending is counted only while it has a limit.
function accounts.spend_in_group(g, usd)
  if not g.group or call('EXISTS', K.group_limit(g.tenant, g.group)) == 0 then return end
  local values = {tenant = g.tenant, group = g.group, usd = accounts.exactly(usd)}
  tell(home_of(accounts.group_of(g)), 'group spent', values)
end

-- Counts one attempt's charges, each a model and its counts. Of `g`, only its tenant, account and group are read.
local function meter(g, charges)
  local day, tokens, usd = usage.today(), 0, 0
  local owner = {tenant = g.tenant, customer = g.account and string.sub(g.account, #g.tenant + 2), group = g.group}
  for _, charge in ipairs(charges) do
    usage.record(owner, day, charge.model, charge.counts)
    tokens, usd = tokens + usage.tokens_in(charge.counts), usd + charge.counts[usage.COST]
  end
  if tokens == 0 then return end
  if g.account then
    local values = {day = day, account = g.account, tokens = accounts.exactly(tokens), usd = accounts.exactly(usd)}
    tell(home_of(g.account), 'customer spent', values)
  end
  accounts.spend_in_group(g, usd)
end

local function meter_failure(g)
  local counts = usage.no_counts()
  counts[usage.FAILURES] = 1
  usage.record(g, usage.today(), string.match(g.models, '[^\t]+'), counts)
end
