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

-- Whether today's spending and all reservations, with `more` on top, pass the customer's budget.
local function over_budget(g, more)
  local budget = limit_of(g, 'tokens_per_day')
  if not budget then return false end
  local spent = number(call('GET', K.spent(today(), g.account)))
  return spent + number(call('HGET', K.account(g.account), 'reserved')) + more > budget
end

-- A row is an attempt's model, then its counts in the order of METER_FIELDS.
local function meter(tenant, account, row)
  local model = row[1]
  for _, owner in ipairs({tenant, account}) do
    local key = K.usage(today(), owner)
    call('HINCRBY', key, model .. '\nattempts', 1)
    for i, field in ipairs(METER_FIELDS) do
      if row[i + 1] > 0 then call('HINCRBY', key, model .. '\n' .. field, row[i + 1]) end
    end
    call('PEXPIRE', key, 400 * DAY_MS, 'NX')
  end
  if account then
    call('INCRBY', K.spent(today(), account), row[2] + row[3] + row[4] + row[5])
    call('PEXPIRE', K.spent(today(), account), 2 * DAY_MS, 'NX')
  end
end
