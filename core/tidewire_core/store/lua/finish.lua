-- Ending a generation: its result, slot, reservation, expiry and webhook, all at once.

local NO_USAGE = '{"input_tokens":0,"output_tokens":0,"cache_creation_input_tokens":0,'
  .. '"cache_read_input_tokens":0,"estimated":false}'

-- `outcome` is the end event, which the caller has already put in the log.
local function finish(g, status, outcome)
  dequeue(g)
  drop_hold(g.id)
  call('ZREM', K.deadlines(), g.id)
  if g.unwatched then call('ZREM', K.unwatched(), g.id) end
  adjust(g.account, 'reserved', -g.reserve)
  set_status(g, status)
  call('HSET', g.key, 'outcome', outcome, 'ended', now)
  call('HDEL', g.key, 'token', 'claims', 'cancel', 'crashes', 'revision', 'metered', 'usage', 'error')
  set_phase(g, false)
  -- A hash never gives up the room of its deleted fields, and this one is kept for days. A copy has none.
  call('COPY', g.key, K.scratch())
  call('RENAME', K.scratch(), g.key)

  local expires = now + g.retention_ms
  call('PEXPIREAT', g.key, expires)
  call('PEXPIRE', K.log(g.id), math.min(g.log_ms, g.retention_ms))
  call('PEXPIREAT', K.prompt(g.id), status == 'completed' and 0 or expires)
  if g.idempotency then call('PEXPIREAT', K.idempotency(g.tenant, g.idempotency), expires) end
  call('ZADD', K.expiry(), expires, expiry_entry(g))

  if g.webhook then
    local options = call('HGET', g.key, 'options')
    call('HSET', K.webhook(g.id), 'options', options, 'outcome', outcome, 'ended', now, 'tries', 0)
    call('PEXPIRE', K.webhook(g.id), 2 * DAY_MS)
    call('ZADD', K.webhooks(), now, g.id)
  end
  if status == 'failed' then
    local kind = string.match(outcome, '"error":{"type":"([%w_]+)"') or 'error'
    call('LPUSH', K.failures(), now .. ' ' .. g.id .. ' ' .. kind)
    call('LTRIM', K.failures(), 0, 19)
    call('PEXPIRE', K.failures(), DAY_MS)
  end
end

-- Ends a generation that no worker is running. Its stored state is already whole.
local function finish_idle(g, status, error)
  local usage = call('HGET', g.key, 'usage') or NO_USAGE
  local outcome = '{"type":"generation.' .. status .. '","usage":' .. usage
    .. (error and ',"error":' .. error or '') .. '}'
  add_frame(g, '0', outcome, true)
  finish(g, status, outcome)
end

-- A running generation is ended by its worker, which holds the rest of its text. The request is
-- stored as well as published, since a publish can be lost.
local function cancel(g)
  if g.phase == 'running' then
    call('HSET', g.key, 'cancel', 1)
    local hold = hold_of(g.id)
    if hold and hold.worker then call('PUBLISH', K.control(hold.worker), g.id) end
  elseif g.phase then
    finish_idle(g, 'cancelled')
  end
end
