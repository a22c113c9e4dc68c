-- The usage meter: for each tenant and UTC day, one sorted set of rows.
--
-- A row is "scope\ncustomer\ngroup\nmodel\n[counts]". All have the same score, so Redis keeps them in
-- the order of their text, and the rows of one scope are one range. A charge is added to a row in
-- each scope that a question may need, so that no question reads more rows than it has answers:
--
--   models, customers, groups     the tenant's totals for each one; an empty name stands for none
--   customer:ID, group:NAME       that one's totals for each customer, group and model
--
-- A set's `part` tells it apart from any other set for that day, should one be made after the first
-- has moved to the database. Its `revision` grows with each change.

local usage = {
  DAYS = 400,
  -- Positions in a row's counts. `COUNTS` in meter.py names them all.
  TOKEN_KINDS = 4, ESTIMATED = 8, BATCH = 9, UNPRICED = 10, ATTEMPTS = 11, COST = 12,
}

function usage.today()
  return math.floor(now / DAY_MS)
end

-- No UTF-8 text holds the byte 255, so it sorts after every row with this prefix.
function usage.rows(key, prefix, first, most)
  return call('ZRANGE', key, '[' .. prefix, '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', first or 0, most or -1)
end

function usage.counts_of(row)
  return cjson.decode(string.match(row, '[^\n]*$'))
end

-- `names` is a row's scope, customer, group and model.
function usage.add(key, names, counts, sign)
  local prefix = table.concat(names, '\n') .. '\n'
  local row = usage.rows(key, prefix)[1]
  local before, after = row and usage.counts_of(row) or {}, {}
  -- cjson would round a number to 14 digits.
  for i, amount in ipairs(counts) do after[i] = string.format('%d', (before[i] or 0) + amount * (sign or 1)) end
  call('ZADD', key, 0, prefix .. '[' .. table.concat(after, ',') .. ']')
  if row then call('ZREM', key, row) end
end

-- Follows each change to a day's rows.
function usage.changed(tenant, day)
  local head = K.meter_head(day, tenant)
  if call('HINCRBY', head, 'revision', 1) > 1 then return end
  call('HSET', head, 'part', micros)
  for _, key in ipairs({head, K.meter(day, tenant)}) do call('PEXPIREAT', key, (day + usage.DAYS + 1) * DAY_MS) end
  call('ZADD', K.meter_days(), day, day .. ':' .. tenant)
  call('ZREMRANGEBYSCORE', K.meter_days(), '-inf', usage.today() - usage.DAYS - 1)
end

function usage.record(owner, day, model, counts)
  local key, customer, group = K.meter(day, owner.tenant), owner.customer or '', owner.group or ''
  usage.add(key, {'models', '', '', model}, counts)
  usage.add(key, {'customers', customer, '', ''}, counts)
  usage.add(key, {'groups', '', group, ''}, counts)
  if owner.customer then usage.add(key, {'customer:' .. customer, customer, group, model}, counts) end
  if owner.group then usage.add(key, {'group:' .. group, customer, group, model}, counts) end
  usage.changed(owner.tenant, day)
end

function usage.tokens_in(counts)
  local tokens = 0
  for i = 1, usage.TOKEN_KINDS do tokens = tokens + counts[i] end
  return tokens
end

function usage.is_unchanged(day)
  local head = call('HMGET', K.meter_head(day.day, day.tenant), 'part', 'revision')
  return tonumber(head[1]) == day.part and tonumber(head[2]) == day.revision
end

-- Limits, and the budgets among them.
--
-- A generation reserves the most that its request should cost, and a budget takes it only if that fits
-- beside what is spent and what others have reserved. Dollars are counted in nanodollars.

-- The customer's own limit, else the tenant's default, else nil.
local function limit_of(g, name)
  if not g.account then return nil end
  return tonumber(call('HGET', K.limits(g.account), name) or call('HGET', K.limits(g.tenant .. ':*'), name))
end

local function adjust(account, field, by)
  if account then count(K.account(account), field, by) end
end

-- The lifecycle pairs each reserve with one release.
local function reserve(g, sign)
  local tokens, usd = g.reserve * (sign or 1), (g.reserve_usd or 0) * (sign or 1)
  adjust(g.account, 'reserved', tokens)
  adjust(g.account, 'reserved_usd', usd)
  if g.group then count(K.group_reserved(g.tenant), g.group, usd) end
end

local function release(g)
  reserve(g, -1)
end

-- The budgets that apply to g. In each, `amount` names the field of a plan that holds what it reserves,
-- and `owner` the field that says whose budget it is.
local function budgets_of(g)
  local budgets = {}
  local tokens, usd = limit_of(g, 'tokens_per_day'), limit_of(g, 'usd_per_day')
  if tokens then
    budgets[#budgets + 1] = {
      name = 'tokens_per_day', amount = 'reserve', owner = 'account', limit = tokens,
      spent = number(call('GET', K.spent(usage.today(), g.account))),
      reserved = number(call('HGET', K.account(g.account), 'reserved')),
    }
  end
  if usd then
    budgets[#budgets + 1] = {
      name = 'usd_per_day', amount = 'reserve_usd', owner = 'account', limit = usd,
      spent = number(call('GET', K.spent_usd(usage.today(), g.account))),
      reserved = number(call('HGET', K.account(g.account), 'reserved_usd')),
    }
  end
  local group = g.group and call('HMGET', K.group_limit(g.tenant, g.group), 'usd', 'spent')
  if group and group[1] then
    budgets[#budgets + 1] = {
      name = 'usd', amount = 'reserve_usd', owner = 'group', limit = number(group[1]),
      spent = number(group[2]),
      reserved = number(call('HGET', K.group_reserved(g.tenant), g.group)),
    }
  end
  return budgets
end

local function cannot_count(budget, g)
  return g.unpriced and budget.amount == 'reserve_usd'
end

-- Whether a budget has no room for another of g's requests. Its own reservation is among those counted.
local function over_budget(g)
  for _, budget in ipairs(budgets_of(g)) do
    if cannot_count(budget, g) or budget.spent + budget.reserved > budget.limit then return true end
  end
  return false
end

-- Why a new generation doesn't fit, or nil. `replaced` are those that its create would cancel.
-- The reply is the cause, the budget's name, limit and spending, and the milliseconds to midnight.
-- The cause is 'unpriced', 'spent', or 'reserved' if the room will come back as others end.
local function budget_refusal(g, replaced)
  local budgets = budgets_of(g)
  local function first(cause, applies)
    for _, budget in ipairs(budgets) do
      if applies(budget, budget.limit - budget.spent - (g[budget.amount] or 0)) then
        return {cause, budget.name, budget.limit, budget.spent, DAY_MS - now % DAY_MS}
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
  return first('unpriced', function(budget) return cannot_count(budget, g) end)
    or first('spent', function(_, room) return room < 0 end)
    or first('reserved', function(budget, room) return room < reserved_by_others(budget) end)
end

local function spend(key, amount)
  call('INCRBY', key, amount)
  call('PEXPIRE', key, 2 * DAY_MS, 'NX')
end

-- Counts one attempt's charges, each a model and its counts. Of `g`, only its tenant, account and group are read.
local function meter(g, charges)
  local day, account = usage.today(), g.account
  local owner = {tenant = g.tenant, customer = account and string.sub(account, #g.tenant + 2), group = g.group}
  local group = g.group and K.group_limit(g.tenant, g.group)
  for _, charge in ipairs(charges) do
    local cost = charge.counts[usage.COST]
    usage.record(owner, day, charge.model, charge.counts)
    if account then
      spend(K.spent(day, account), usage.tokens_in(charge.counts))
      spend(K.spent_usd(day, account), cost)
    end
    if group and call('EXISTS', group) == 1 then call('HINCRBY', group, 'spent', cost) end
  end
end
