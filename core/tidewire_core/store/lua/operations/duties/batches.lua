-- Message Batches. A batch's tag is the token of each member's claim, so `commit` fences their
-- results like any other write. Members hold no slot and no lease; the batch itself is leased.

local function add_member(tag, g)
  move(g, 'batched')
  call('HSET', g.key, 'token', tag)
  local member = {tenant = g.tenant, account = g.account, customer = g.customer, group = g.group, model = g.models}
  call('HSET', K.members(tag), g.id, cjson.encode(member))
end

local function open_batch(tag, kind)
  call('HSET', K.batch(tag), 'headers', kind)
  call('ZADD', K.batches(), now, tag)
end

local function gather(p, kind)
  local key = K.batchable(kind)
  local oldest = call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
  if not oldest then return call('SREM', K.batch_kinds(), kind) end
  if oldest / 1000 + p.gather_ms > now and call('ZCARD', key) < p.count then return end
  local size = 0
  for _, id in ipairs(call('ZRANGE', key, 0, p.count - 1)) do
    local g = load(id)
    local bytes = g and g.bytes + (g.history_bytes or 0) or 0
    if size > 0 and size + bytes > p.bytes then break end
    if not g then
      call('ZREM', key, id)
    elseif g.format <= FORMAT then
      size = size + bytes
      add_member(p.tag, g)
      call('ZREM', K.deadlines(), id)
      start(g, p.tag)
    end
  end
  if size > 0 then open_batch(p.tag, kind) end
end

-- Form a batch if enough has waited, and lease the batch whose next step is due.
-- In: tag (for a new batch), owner, gather_ms, count, bytes, lease_ms. Out: {tag, fields, now, paused}, or 0.
define('take_batch', function(p)
  local paused = queue_is_paused('batch')
  for _, kind in ipairs(paused and {} or call('SRANDMEMBER', K.batch_kinds(), 16)) do
    if call('EXISTS', K.batch(p.tag)) == 0 then gather(p, kind) end
  end
  local tag = due(K.batches(), 1)[1]
  if not tag then return end
  call('ZADD', K.batches(), now + p.lease_ms, tag)
  call('HSET', K.batch(tag), 'owner', p.owner)
  return {tag, call('HGETALL', K.batch(tag)), now, paused and 1 or 0}
end)

-- Store a leased batch's progress, and say when its next step is due.
-- In: tag, owner, fields, next_ms, release, known (an upstream id). Out: 0 if the lease is gone.
define('update_batch', function(p)
  local key = K.batch(p.tag)
  if call('HGET', key, 'owner') ~= p.owner then return 0 end
  for name, value in pairs(p.fields) do call('HSET', key, name, value) end
  if p.known then call('SET', K.known_batch(p.known), 1, 'PX', 2 * DAY_MS) end
  call('ZADD', K.batches(), now + p.next_ms, p.tag)
  if p.release then call('HDEL', key, 'owner') end
  return 1
end)

-- Forget a leased batch, unless it still has members. In: tag, owner.
define('close_batch', function(p)
  if call('HGET', K.batch(p.tag), 'owner') ~= p.owner or call('EXISTS', K.members(p.tag)) == 1 then return end
  call('DEL', K.batch(p.tag))
  call('ZREM', K.batches(), p.tag)
end)

-- Move members of an unsent batch to a new one. In: tag, owner, new_tag; then their ids.
define('split_batch', function(p, args)
  if call('HGET', K.batch(p.tag), 'owner') ~= p.owner then return end
  for i = 2, #args do
    local g = load(args[i])
    if g and g.token == p.tag then
      call('HDEL', K.members(p.tag), g.id)
      add_member(p.new_tag, g)
    end
  end
  if call('EXISTS', K.members(p.new_tag)) == 1 then open_batch(p.new_tag, call('HGET', K.batch(p.tag), 'headers')) end
end)

-- Settle a member that ended while its batch ran, metering it once. In: tag, id, charges (or none).
define('drop_member', function(p)
  local stored = call('HGET', K.members(p.tag), p.id)
  if not stored then return end
  call('HDEL', K.members(p.tag), p.id)
  local member = cjson.decode(stored)
  meter(member, p.charges)
  if member.reserved_by then release(from_plan(p.id, member.reserved_by)) end
end)

-- Whether any member of a batch still wants its result. In: tag.
define('batch_is_wanted', function(p)
  for _, id in ipairs(call('HKEYS', K.members(p.tag))) do
    if call('HGET', K.record(id), 'token') == p.tag then return 1 end
  end
end)
