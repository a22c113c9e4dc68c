-- Ask a generation to stop. In: id. Out: 1 if its worker has yet to end it.
define('cancel', function(p)
  local g = load(p.id)
  if not g then return end
  cancel(g)
  admit()
  return is_live(g) and 1 or 0
end)

-- Cancel a page of a group. In: tenant, group, status, after (an order), before (one too, or none).
-- Out: {the last order seen, or 0 at the end; before; ids that their workers have yet to end}.
define('cancel_group', function(p)
  -- Redis's clock can step back, but the orders that it has given out never do.
  local before = p.before or string.format('%d', math.max(micros, number(call('GET', K.clock()))))
  local last, running = 0, {}
  local index = K.index(p.tenant, p.status, 'group:' .. p.group)
  local found = call('ZRANGEBYSCORE', index, '(' .. p.after, before, 'WITHSCORES', 'LIMIT', 0, 200)
  for i = 1, #found, 2 do
    local g = load(found[i])
    if g then cancel(g) end
    if is_live(g) then running[#running + 1] = g.id end
    last = found[i + 1]
  end
  admit()
  return {last, before, running}
end)
