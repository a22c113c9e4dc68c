-- Message Batches. A batch's tag is the token of each member's claim, so `commit` fences their
-- results like any other write. Members hold no slot and no lease; the batch itself is leased.

local function add_member(tag, g)
  set_phase(g, 'batched')
  call('HSET', g.key, 'token', tag)
  call('HSET', K.members(tag), g.id, cjson.encode({tenant = g.tenant, account = g.account, model = g.models}))
end

local function open_batch(tag, headers)
  call('HSET', K.batch(tag), 'headers', headers)
  call('ZADD', K.batches(), now, tag)
end

local function gather(p, headers)
  local key = K.batchable(headers)
  local oldest = call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
  if not oldest then return call('SREM', K.batch_kinds(), headers) end
  if oldest / 1000 + p.gather_ms > now and call('ZCARD', key) < p.count then return end
  local size = 0
  for _, id in ipairs(call('ZRANGE', key, 0, p.count - 1)) do
    local g = load(id)
    if g and size > 0 and size + g.bytes > p.bytes then break end
    call('ZREM', key, id)
    if g then
      size = size + g.bytes
      add_member(p.tag, g)
      call('ZREM', K.deadlines(), id)
      start(g, p.tag)
    end
  end
  open_batch(p.tag, headers)
end

-- Form a batch if enough has waited, and lease the batch whose next step is due.
-- In: tag (for a new batch), owner, gather_ms, count, bytes, lease_ms. Out: {tag, fields, now}, or 0.
define('take_batch', function(p)
  for _, headers in ipairs(call('SRANDMEMBER', K.batch_kinds(), 16)) do
    if call('EXISTS', K.batch(p.tag)) == 0 then gather(p, headers) end
  end
  local tag = due(K.batches(), 1)[1]
  if not tag then return end
  call('ZADD', K.batches(), now + p.lease_ms, tag)
  call('HSET', K.batch(tag), 'owner', p.owner)
  return {tag, call('HGETALL', K.batch(tag)), now}
end)

-- Store a leased batch's progress, and say when its next step is due. A batch with no members is done.
-- In: tag, owner, fields, next_ms, release, known (an upstream id). Out: 0 if the lease is gone.
define('update_batch', function(p)
  local key = K.batch(p.tag)
  if call('HGET', key, 'owner') ~= p.owner then return 0 end
  for name, value in pairs(p.fields) do call('HSET', key, name, value) end
  if p.known then call('SET', K.known_batch(p.known), 1, 'PX', 2 * DAY_MS) end
  call('ZADD', K.batches(), now + p.next_ms, p.tag)
  if p.release then call('HDEL', key, 'owner') end
  if p.release and call('EXISTS', K.members(p.tag)) == 0 then
    call('DEL', key)
    call('ZREM', K.batches(), p.tag)
  end
  return 1
end)

-- Move members of an unsent batch to a new one. In: tag, owner, new_tag; then their ids.
define('split_batch', function(p, args)
  if call('HGET', K.batch(p.tag), 'owner') ~= p.owner then return end
  for i = 2, #args do
    local g = load(args[i])
    call('HDEL', K.members(p.tag), args[i])
    if g and g.token == p.tag then add_member(p.new_tag, g) end
  end
  open_batch(p.new_tag, call('HGET', K.batch(p.tag), 'headers'))
end)

-- Settle a member that ended while its batch ran, metering it once. In: tag, id, row (or none).
define('drop_member', function(p)
  local stored = call('HGET', K.members(p.tag), p.id)
  if not stored then return end
  call('HDEL', K.members(p.tag), p.id)
  if p.row then
    local member = cjson.decode(stored)
    p.row[1] = member.model
    meter(member.tenant, member.account, p.row)
  end
end)

-- Whether any member of a batch still wants its result. In: tag.
define('batch_is_wanted', function(p)
  for _, id in ipairs(call('HKEYS', K.members(p.tag))) do
    if call('HGET', K.record(id), 'token') == p.tag then return 1 end
  end
end)
