-- Reading the indexes. Each status has its own, so these merge up to five at one instant.

local function merged(tenant, statuses, scope, command, from, to, count)
  local rows = {}
  for _, status in ipairs(statuses) do
    local found = call(command, K.index(tenant, status, scope), from, to, 'WITHSCORES', 'LIMIT', 0, count)
    for i = 1, #found, 2 do rows[#rows + 1] = {found[i], found[i + 1], status} end
  end
  local sign = command == 'ZRANGEBYSCORE' and 1 or -1
  table.sort(rows, function(a, b) return sign * a[2] < sign * b[2] end)
  return rows
end

-- In: tenant, statuses, scopes (all must match; the first is walked), before (an order), count.
-- Out: {ids, newest first; the order to go on from, or 0 at the end}.
define('list', function(p)
  local rows = merged(p.tenant, p.statuses, p.scopes[1], 'ZREVRANGEBYSCORE', '(' .. p.before, '-inf', p.count)
  local ids = {}
  for i = 1, math.min(#rows, p.count) do
    local matches = true
    for s = 2, #p.scopes do
      matches = matches and call('ZSCORE', K.index(p.tenant, rows[i][3], p.scopes[s]), rows[i][1])
    end
    if matches then ids[#ids + 1] = rows[i][1] end
  end
  return {ids, #rows >= p.count and rows[p.count][2] or 0}
end)

-- In: tenant, conversation, from (an order, or none for the latest). Out: {id, order}, or 0.
define('in_conversation', function(p)
  local scope = 'conversation:' .. p.conversation
  if p.from then return merged(p.tenant, STATUSES, scope, 'ZRANGEBYSCORE', p.from, '+inf', 1)[1] end
  return merged(p.tenant, STATUSES, scope, 'ZREVRANGEBYSCORE', '+inf', '-inf', 1)[1]
end)

-- In: tenant, group. Out: a count for each status.
define('count_group', function(p)
  local counts = {}
  for i, status in ipairs(STATUSES) do counts[i] = call('ZCARD', K.index(p.tenant, status, 'group:' .. p.group)) end
  return counts
end)
