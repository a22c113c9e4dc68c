-- Lease the deliveries that are due. In: count, lease_ms. Out: {id, fields} for each.
define('take_webhooks', function(p)
  local taken = {}
  for _, id in ipairs(due(K.webhooks(), p.count)) do
    local fields = call('HGETALL', K.webhook(id))
    if #fields == 0 then
      call('ZREM', K.webhooks(), id)
    else
      call('ZADD', K.webhooks(), now + p.lease_ms, id)
      taken[#taken + 1] = {id, fields}
    end
  end
  return taken
end)

-- Record a try. In: id, tries, retry_ms (none if this was the last); then the state for the record.
define('settle_webhook', function(p, args)
  if call('EXISTS', K.webhook(p.id)) == 0 then return end
  local g = load(p.id)
  if g then
    call('HSET', g.key, 'webhook', args[2])
    changed(g)
  end
  if p.retry_ms then
    call('HSET', K.webhook(p.id), 'tries', p.tries)
    call('ZADD', K.webhooks(), now + p.retry_ms, p.id)
  else
    call('DEL', K.webhook(p.id))
    call('ZREM', K.webhooks(), p.id)
  end
end)
