-- Ending a generation: its result, slot, reservation, expiry and webhook, all at once. Then erasing it.

-- `detail` is JSON: the stop reason of a completed generation, or the error of a failed one.
local function end_event(status, usage, detail)
  local name = ({completed = 'stop_reason', failed = 'error'})[status]
  local last = name and ',"' .. name .. '":' .. detail or ''
  return '{"type":"generation.' .. status .. '","usage":' .. usage .. last .. '}'
end

-- A later generation may have taken the key over; `operations/life/create.lua` says when.
local function own_idempotency_key(g)
  local key = g.idempotency and K.idempotency(g.tenant, g.idempotency)
  return key and string.match(call('GET', key) or '', '%S+') == g.id and key
end

-- In a cluster, the key's pin at its home goes when the key does; `operations/life/pins.lua` explains pins.
local function expire_idempotency_key(g, at)
  local key = own_idempotency_key(g)
  if not key then return end
  call('PEXPIREAT', key, at)
  if SHARDS == 1 then return end
  tell(home_of_key(g.idempotency), 'key expires', {tenant = g.tenant, digest = g.idempotency, id = g.id, at = at})
end

local function set_expiry(g)
  local expires = now + g.retention_ms
  call('PEXPIRE', K.log(g.id), math.min(g.log_ms, g.retention_ms))
  if g.tree then return end_in_tree(g, expires) end
  call('PEXPIREAT', g.key, expires)
  call('PEXPIREAT', K.prompt(g.id), g.status == 'completed' and 0 or expires)
  expire_idempotency_key(g, expires)
  call('ZADD', K.expiry(), expires, expiry_entry(g))
end

local function note_failure(g, outcome)
  local kind = string.match(outcome, '"error":{"type":"([%w_]+)"') or 'error'
  call('LPUSH', K.failures(), now .. ' ' .. g.id .. ' ' .. kind)
  call('LTRIM', K.failures(), 0, 19)
  call('PEXPIRE', K.failures(), DAY_MS)
end

-- Upstream may yet bill a member of a batch, so its reservation stays until its result has been metered.
local function leave_reservation_with_batch(g)
  local stored = g.phase == 'batched' and call('HGET', K.members(g.token), g.id)
  if not stored then return false end
  local member = cjson.decode(stored)
  member.reserved_by = call('HGET', g.key, 'plan')
  call('HSET', K.members(g.token), g.id, cjson.encode(member))
  return true
end

-- `outcome` is the end event, which the caller has already put in the log.
local function finish(g, status, outcome)
  local still_reserved = leave_reservation_with_batch(g)
  move(g, 'ended')
  if not still_reserved then release(g) end
  call('ZREM', K.deadlines(), g.id)
  if g.unwatched then call('ZREM', K.unwatched(), g.id) end
  set_status(g, status)
  call('HSET', g.key, 'outcome', outcome, 'ended', now)
  call('HDEL', g.key, 'token', 'claims', 'cancel', 'crashes', 'revision', 'metered', 'usage', 'error',
    'credentials', 'paused_ms')
  -- A hash never gives up the room of its deleted fields, and this one may be kept for days. A copy has none.
  call('COPY', g.key, K.scratch())
  call('RENAME', K.scratch(), g.key)

  if g.webhook then queue_end_webhook(g, outcome) end
  set_expiry(g) -- with a very short retention, the record may be gone from here on
  if status == 'failed' then
    note_failure(g, outcome)
    meter_failure(g)
  end
  if g.conversation then unblock_next(g) end
  changed(g)
end

-- Ends a generation that no worker is running. Its stored state is already whole.
local function finish_idle(g, status, error)
  local outcome = end_event(status, call('HGET', g.key, 'usage') or NO_USAGE, error)
  add_frame(g, '0', outcome, true)
  finish(g, status, outcome)
end

-- A running generation is ended by its worker, which holds the rest of its text. The request is
-- stored as well as published, since a publish can be lost. One that a worker may yet reclaim is
-- ended by the sweep if none does.
local function cancel(g)
  if not is_live(g) then return end
  local reclaim_ms = ms_to_reclaim(g)
  if g.phase == 'running' then
    call('HSET', g.key, 'cancel', 1)
    local hold = hold_of(g.id)
    if hold and hold.worker then publish(K.control(hold.worker), g.id) end
  elseif reclaim_ms then
    call('HSET', g.key, 'cancel', 1)
    set_deadline(g, reclaim_ms)
  else
    finish_idle(g, 'cancelled')
  end
end

-- Removes an ended generation from Redis, but for its link in a tree and its pending webhooks.
local function forget(g)
  unindex(g)
  call('ZREM', K.expiry(), expiry_entry(g))
  call('UNLINK', g.key, K.log(g.id), K.prompt(g.id))
  expire_idempotency_key(g, 0)
end

-- For the sweep. The newest turns go first, so that whatever is left of a tree still has its beginning.
local function expire_trees()
  local left = 200
  for _, root in ipairs(due(K.trees(), left)) do
    local links = call('ZPOPMAX', K.links(root), left)
    for i = 1, #links, 2 do
      local g = load(string.match(links[i], '%S+'))
      if is_live(g) then
        -- It joined from another shard just as the tree expired. It expires with what is left.
        call('ZADD', K.links(root), links[i + 1], links[i])
      elseif g then
        mark_gone(g)
        forget(g)
      end
    end
    left = left - #links / 2
    if left == 0 then return sweep_in(0) end
    for _, holder in ipairs(shards_of_tree(root)) do
      if holder ~= shard then tell(holder, 'tree expired', {root = root}) end
    end
    call('DEL', K.tree(root))
    call('ZREM', K.trees(), root)
  end
end
