-- The queue of webhook deliveries. A generation has at most two pending: its latest pause, and its end.
--
-- `webhooks` holds every pending delivery, by the time of its next try. `operations/duties/webhooks.lua` moves
-- those that are due into a line for each tenant, and serves the lines in turn.

local function pause_delivery(id)
  return id .. '.pause'
end

local function drop_delivery(delivery)
  call('DEL', K.webhook(delivery))
  call('ZREM', K.webhooks(), delivery)
end

local function drop_webhooks(id)
  drop_delivery(id)
  drop_delivery(pause_delivery(id))
end

local function queue_webhook(g, delivery, event)
  local options, summary, cost_usd = unpack(call('HMGET', g.key, 'options', 'webhook', 'cost_usd'))
  if summary then return end -- The receiver answered an earlier pause with a 410.
  call('HSET', K.webhook(delivery),
    'tenant', g.tenant, 'options', options, 'outcome', event, 'cost_usd', cost_usd or '0.0', 'ended', now, 'tries', 0)
  if g.trace then call('HSET', K.webhook(delivery), 'trace', g.trace) end
  call('PEXPIRE', K.webhook(delivery), 2 * DAY_MS)
  call('ZADD', K.webhooks(), now, delivery)
end

local function queue_end_webhook(g, event)
  queue_webhook(g, g.id, event)
end

local function queue_pause_webhook(g, pending_calls)
  queue_webhook(g, pause_delivery(g.id), '{"type":"generation.requires_action","pending_calls":' .. pending_calls .. '}')
end
