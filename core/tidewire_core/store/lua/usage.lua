-- The usage meter: for each tenant and UTC day, one sorted set of rows.
--
-- A row is "scope\ncustomer\ngroup\nmodel\n[counts]". All have the same score, so Redis keeps them in
-- the order of their text, and the rows of one scope are one range. A charge is added to a row in
-- each scope that a question may need, so that no question reads more rows than it has answers:
--
--   models, customers, groups     the tenant's totals for each one; an empty name stands for none
--   customer:ID, group:NAME       that one's totals for each customer, group and model
--
-- Each shard meters its own generations. A set's `part` tells it apart from any other set for that day:
-- another shard's, or one made after the first has moved to the database. Its `revision` grows with each change.

local usage = {
  DAYS = 400,
  -- Positions in a row's counts. `COUNTS` in meter.py names them all.
  TOKEN_KINDS = 4, ESTIMATED = 8, BATCH = 9, UNPRICED = 10, ATTEMPTS = 11, FAILURES = 12, COST = 15,
}

function usage.today()
  return math.floor(now / DAY_MS)
end

-- No UTF-8 text holds the byte 255, so it sorts after every row with this prefix.
function usage.rows(key, prefix, most)
  return call('ZRANGE', key, '[' .. prefix, '(' .. prefix .. '\255', 'BYLEX', 'LIMIT', 0, most or -1)
end

function usage.no_counts()
  local counts = {}
  for i = 1, usage.COST do counts[i] = 0 end
  return counts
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
  call('HSET', head, 'part', micros - micros % SHARDS + shard)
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
