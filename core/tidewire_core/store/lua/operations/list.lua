-- Reading the indexes. Each status has its own, so these merge them at one instant.

-- In: tenant, statuses, scopes (all must match; the first is walked), before (an order), count.
-- Out: {each {id, order}, newest first; the order to go on from, or 0 at the end}.
define('list', function(p)
  local rows = merged(p.tenant, p.statuses, p.scopes[1], 'ZREVRANGEBYSCORE', '(' .. p.before, '-inf', p.count)
  local found = {}
  for i = 1, math.min(#rows, p.count) do
    local matches = true
    for s = 2, #p.scopes do
      matches = matches and call('ZSCORE', K.index(p.tenant, rows[i].status, p.scopes[s]), rows[i].id)
    end
    if matches then found[#found + 1] = {rows[i].id, rows[i].order} end
  end
  return {found, #rows >= p.count and rows[p.count].order or 0}
end)

-- In: tenant, conversation, from (an order, or none for the latest). Out: {id, order}, or 0.
define('in_conversation', function(p)
  local scope = 'conversation:' .. p.conversation
  local row
  if p.from then
    row = merged(p.tenant, STATUSES, scope, 'ZRANGEBYSCORE', p.from, '+inf', 1)[1]
  else
    row = merged(p.tenant, STATUSES, scope, 'ZREVRANGEBYSCORE', '+inf', '-inf', 1)[1]
  end
  return row and {row.id, row.order}
end)

-- In: tenant, group. Out: a count for each status.
define('count_group', function(p)
  local counts = {}
  for i, status in ipairs(STATUSES) do counts[i] = call('ZCARD', K.index(p.tenant, status, 'group:' .. p.group)) end
  return counts
end)
