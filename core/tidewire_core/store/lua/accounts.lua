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
