-- Reading the usage meter, moving its past days to the database, erasing a name, and converting format 1.

-- Read one scope's rows, a whole day at a time, until there are `most` or more.
-- In: tenant, scope, first, last (days), most.
-- Out: {'read', the next day to read, {{day, part, rows}, ...}}, or {'format 1'} if a day must be converted first.
define('read_usage', function(p)
  local days, found, day = {}, 0, p.first
  while day <= p.last and found < p.most do
    if call('EXISTS', K.usage(day, p.tenant)) == 1 then return {'format 1'} end
    local part = call('HGET', K.meter_head(day, p.tenant), 'part')
    if part then
      local rows = usage.rows(K.meter(day, p.tenant), p.scope .. '\n')
      days[#days + 1], found = {day, part, rows}, found + #rows
    end
    day = day + 1
  end
  return {'read', day, days}
end)

-- Find the oldest day that ended at least `grace_ms` ago. Out: {tenant, day, part, revision}, or 0.
define('oldest_usage', function(p)
  local last = math.floor((now - p.grace_ms) / DAY_MS) - 1
  for _, entry in ipairs(call('ZRANGE', K.meter_days(), '-inf', last, 'BYSCORE', 'LIMIT', 0, 16)) do
    local day, tenant = string.match(entry, '(%d+):(.*)')
    local head = call('HMGET', K.meter_head(day, tenant), 'part', 'revision')
    if head[1] then return {tenant, day, head[1], head[2]} end
    call('ZREM', K.meter_days(), entry)
  end
end)

-- Read a page of a day's rows. In: tenant, day, part, revision, first, most. Out: the rows, or 0 if the day has changed.
define('page_usage', function(p)
  if not usage.is_unchanged(p) then return end
  return call('ZRANGE', K.meter(p.day, p.tenant), p.first, p.first + p.most - 1)
end)

-- Let go of a day that the database has, unless it has changed. In: tenant, day, part, revision.
define('forget_usage', function(p)
  if not usage.is_unchanged(p) then return end
  call('UNLINK', K.meter(p.day, p.tenant), K.meter_head(p.day, p.tenant))
  call('ZREM', K.meter_days(), p.day .. ':' .. p.tenant)
end)

-- File some of a customer's rows under no customer. In: tenant, customer, most. Out: 1 if there may be more.
define('erase_usage', function(p)
  local left = p.most
  for day = usage.today() - usage.DAYS - 1, usage.today() + 1 do
    local key = K.meter(day, p.tenant)
    local function unname(scope, group, model)
      local row = usage.rows(key, table.concat({scope, p.customer, group, model, ''}, '\n'))[1]
      if not row then return end
      usage.add(key, {scope, '', group, model}, usage.counts_of(row))
      call('ZREM', key, row)
    end
    local own = usage.rows(key, 'customer:' .. p.customer .. '\n', left)
    for _, row in ipairs(own) do
      local group, model = string.match(row, '([^\n]*)\n([^\n]*)\n[^\n]*$')
      unname('group:' .. group, group, model)
      call('ZREM', key, row)
    end
    if own[1] then
      unname('customers', '', '')
      usage.changed(p.tenant, day)
    end
    left = left - #own
    if left == 0 then return 1 end
  end
end)

-- Convert format 1, which had a hash of "model\nfield" for each tenant and day, and one for each customer.
-- It had no groups and no prices. A tenant's hash includes its customers' counts, so it is filed under
-- no customer, and each customer's counts are taken out of that row.
-- In: hashes, each with its day, tenant and perhaps customer.
define('convert_usage', function(p)
  local positions = {
    input_tokens = 1, output_tokens = 2, cache_creation_input_tokens = 3, cache_read_input_tokens = 4,
    estimated_tokens = usage.ESTIMATED, batch_tokens = usage.BATCH, attempts = usage.ATTEMPTS,
  }
  for _, hash in ipairs(p.hashes) do
    local old = K.usage(hash.day, hash.tenant .. (hash.customer and ':' .. hash.customer or ''))
    local fields, models = call('HGETALL', old), {}
    for i = 1, #fields, 2 do
      local model, name = string.match(fields[i], '(.*)\n(.*)')
      models[model] = models[model] or usage.no_counts()
      models[model][positions[name]] = tonumber(fields[i + 1])
    end
    for model, counts in pairs(models) do
      counts[usage.UNPRICED] = usage.tokens_in(counts)
      if hash.customer then
        local key = K.meter(hash.day, hash.tenant)
        usage.add(key, {'customer:' .. hash.customer, hash.customer, '', model}, counts)
        usage.add(key, {'customers', hash.customer, '', ''}, counts)
        usage.add(key, {'customers', '', '', ''}, counts, -1)
        usage.changed(hash.tenant, hash.day)
      else
        usage.record(hash, hash.day, model, counts)
      end
    end
    call('DEL', old)
  end
end)
