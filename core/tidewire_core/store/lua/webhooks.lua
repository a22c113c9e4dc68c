-- The queue of webhook deliveries. A generation has at most two pending: its latest pause, and its end.

local function pause_delivery(id)
  return id .. '.pause'
end

local function queue_webhook(g, delivery, event)
  local options = call('HGET', g.key, 'options')
  call('HSET', K.webhook(delivery), 'options', options, 'outcome', event, 'ended', now, 'tries', 0)
  call('PEXPIRE', K.webhook(delivery), 2 * DAY_MS)
  call('ZADD', K.webhooks(), now, delivery)
end

local function queue_end_webhook(g, event)
  queue_webhook(g, g.id, event)
end

local function queue_pause_webhook(g, pending_calls)
  queue_webhook(g, pause_delivery(g.id), '{"type":"generation.requires_action","pending_calls":' .. pending_calls .. '}')
end

local function drop_webhooks(id)
  call('DEL', K.webhook(id), K.webhook(pause_delivery(id)))
  call('ZREM', K.webhooks(), id, pause_delivery(id))
end
