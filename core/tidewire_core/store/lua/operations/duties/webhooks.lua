local LINED_UP_AT_ONCE = 1000

local function generation_of(delivery)
  return string.match(delivery, '^[^.]+')
end

-- Returns whether more may be due. A delivery in a line stays in `webhooks`, where it is never due.
local function line_up()
  local deliveries = due(K.webhooks(), LINED_UP_AT_ONCE)
  for _, delivery in ipairs(deliveries) do
    local tenant = call('HGET', K.webhook(delivery), 'tenant') or '' -- Format 1 didn't store it.
    call('ZADD', K.webhooks(), '+inf', delivery)
    call('ZADD', K.webhook_line(tenant), 'NX', now, delivery)
    call('ZADD', K.webhook_lines(), 'NX', 0, tenant)
  end
  return #deliveries == LINED_UP_AT_ONCE
end

-- News of a pause is always tried once, but tried again only while somebody could act on it.
local function is_wanted(delivery)
  local tries, id = call('HGET', K.webhook(delivery), 'tries'), generation_of(delivery)
  if not tries then return false end
  return delivery == id or tries == '0' or call('HGET', K.record(id), 'status') == 'requires_action'
end

-- Lease deliveries to a worker. A tenant gets another only while it has fewer in flight there than there
-- are free places. So slow receivers, however many, leave room for the tenants that come after them.
-- In: most, lease_ms, free (places), in_flight (by tenant). Out: whether to ask again; {id, fields} for each.
define('take_webhooks', function(p)
  local more, taken = line_up(), {}
  for _, tenant in ipairs(call('ZRANGE', K.webhook_lines(), 0, -1)) do
    local line, in_flight = K.webhook_line(tenant), p.in_flight[tenant] or 0
    while #taken < p.most and (in_flight == 0 or in_flight < p.free - #taken) do
      local delivery = call('ZPOPMIN', line)[1]
      if not delivery then break end
      if is_wanted(delivery) then
        call('ZADD', K.webhooks(), now + p.lease_ms, delivery)
        call('ZADD', K.webhook_lines(), micros, tenant)
        taken[#taken + 1] = {delivery, call('HGETALL', K.webhook(delivery))}
        in_flight = in_flight + 1
      else
        drop_delivery(delivery)
      end
    end
    if call('EXISTS', line) == 0 then call('ZREM', K.webhook_lines(), tenant) end
  end
  return {(more or #taken == p.most) and 1 or 0, taken}
end)

-- Record a try. In: id, event_ms, tries, retry_ms (none if this was the last), gone (the receiver wants
-- no more); then the summary for the record, which tells of the end's delivery unless the receiver is gone.
define('settle_webhook', function(p, args)
  -- It may have been deleted since it was taken, or have made way for a later pause.
  if number(call('HGET', K.webhook(p.id), 'ended')) ~= p.event_ms then return end
  local id = generation_of(p.id)
  if p.id == id or p.gone then amend(id, 'webhook', args[2]) end
  if p.gone then
    drop_webhooks(id)
  elseif p.retry_ms then
    call('HSET', K.webhook(p.id), 'tries', p.tries)
    call('ZADD', K.webhooks(), now + p.retry_ms, p.id)
  else
    drop_delivery(p.id)
  end
end)
