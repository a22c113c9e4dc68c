-- Customers' limits and the usage meter.

local METER_FIELDS = {
  'input_tokens', 'output_tokens', 'cache_creation_input_tokens', 'cache_read_input_tokens',
  'estimated_tokens', 'batch_tokens',
}

local function today()
  return math.floor(now / DAY_MS)
end

-- The customer's own limit, else the tenant's default, else nil.
local function limit_of(g, name)
  if not g.account then return nil end
  return tonumber(call('HGET', K.limits(g.account), name) or call('HGET', K.limits(g.tenant .. ':*'), name))
end

local function adjust(account, field, by)
  if account then count(K.account(account), field, by) end
end

local function reserve(g)
  adjust(g.account, 'reserved', g.reserve)
end

local function release(g)
  adjust(g.account, 'reserved', -g.reserve)
end

local function passes_budget(g, more)
  local budget = limit_of(g, 'tokens_per_day')
  if not budget then return false end
  local spent = number(call('GET', K.spent(today(), g.account)))
  return spent + number(call('HGET', K.account(g.account), 'reserved')) + more > budget
end

-- Whether today's spending and all reservations, g's own included, pass its customer's budget.
local function over_budget(g)
  return passes_budget(g, 0)
end

-- Why a new generation doesn't fit its budget, or nil. `replaced` are those that its create would cancel.
local function budget_refusal(g, replaced)
  local more = g.reserve
  for _, other in ipairs(replaced) do
    if other.account == g.account and other.phase ~= 'paused' then more = more - other.reserve end
  end
  if passes_budget(g, more) then return {limit_of(g, 'tokens_per_day'), DAY_MS - now % DAY_MS} end
end

-- Counts one attempt's charges. Of `g`, only its tenant, account and group are read.
local function meter(g, charges)
  for i, charge in ipairs(charges) do
    for _, owner in ipairs({g.tenant, g.account}) do
      local key = K.usage(today(), owner)
      if i == 1 then call('HINCRBY', key, charge.model .. '\nattempts', 1) end
      for _, field in ipairs(METER_FIELDS) do
        if charge[field] > 0 then call('HINCRBY', key, charge.model .. '\n' .. field, charge[field]) end
      end
      call('PEXPIRE', key, 400 * DAY_MS, 'NX')
    end
    if g.account then
      local tokens = 0
      for field = 1, 4 do tokens = tokens + charge[METER_FIELDS[field]] end
      call('INCRBY', K.spent(today(), g.account), tokens)
      call('PEXPIRE', K.spent(today(), g.account), 2 * DAY_MS, 'NX')
    end
  end
end
