-- Ask a generation to stop. In: id. Out: 1 if its worker has yet to end it.
define('cancel', function(p)
  local g = load(p.id)
  if not g then return end
  cancel(g)
  return g.phase and 1 or 0
end)

-- Cancel a page of a group. In: tenant, group, status, after (an order), before (one too, or none).
-- Out: {the last order seen, or 0 at the end; before; ids that their workers have yet to end}.
define('cancel_group', function(p)
  local before, last, running = p.before or string.format('%d', micros + 1000), 0, {}
  local index = K.index(p.tenant, p.status, 'group:' .. p.group)
  local found = call('ZRANGEBYSCORE', index, '(' .. p.after, before, 'WITHSCORES', 'LIMIT', 0, 200)
  for i = 1, #found, 2 do
    local g = load(found[i])
    if g then cancel(g) end
    if g and g.phase then running[#running + 1] = g.id end
    last = found[i + 1]
  end
  return {last, before, running}
end)

-- Erase a generation that has ended. Its usage stays in the meter. In: id. Out: 0 if it hasn't ended.
define('erase', function(p)
  local g = load(p.id)
  if not g then return 1 end
  if g.phase then return 0 end
  unindex(g)
  call('ZREM', K.expiry(), expiry_entry(g))
  call('UNLINK', g.key, K.log(g.id), K.prompt(g.id))
  if g.idempotency then call('DEL', K.idempotency(g.tenant, g.idempotency)) end
  return 1
end)
