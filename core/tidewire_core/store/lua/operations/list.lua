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

-- In: tenant, conversation, from (an order, or none for the latest).
-- Out: {{id, order}, or 0; 1 if the database can have no better answer}.
define('in_conversation', function(p)
  local scope = 'conversation:' .. p.conversation
  -- A conversation leaves Redis oldest first, so all that follows `earlier` is still here.
  local earlier = merged(p.tenant, STATUSES, scope, 'ZREVRANGEBYSCORE', p.from or '+inf', '-inf', 1)[1]
  local row = earlier
  if p.from then row = merged(p.tenant, STATUSES, scope, 'ZRANGEBYSCORE', p.from, '+inf', 1)[1] end
  local is_certain = earlier or p.from and not may_have_left(p.from)
  return {row and {row.id, row.order} or 0, is_certain and 1 or 0}
end)

-- In: tenant, group. Out: {a count for each status; the counted members that are on their way to the
-- database, and so may be counted there too; the number of the latest batch}.
define('count_group', function(p)
  local counts, moving = {}, {}
  for i, status in ipairs(STATUSES) do
    local index = K.index(p.tenant, status, 'group:' .. p.group)
    counts[i] = call('ZCARD', index)
    for _, id in ipairs(call('ZINTER', 2, K.moving(), index)) do moving[#moving + 1] = id end
  end
  return {counts, moving, call('HGET', K.archive(), 'batch') or 0}
end)
