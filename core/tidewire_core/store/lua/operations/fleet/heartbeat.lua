-- A worker's sign of life: advertise its slots and renew its leases.
-- In: worker, fields for its hash, held (how many claims), running (by priority, in all shards); then id and token, over and over.
-- Out: {tokens whose claim is gone, ids to cancel, whether the routing is there}.

define('heartbeat', function(p, args)
  local key = K.worker(p.worker)
  for name, value in pairs(p.fields) do call('HSET', key, name, value) end
  call('HSET', key, 'held', p.held)
  call('PEXPIRE', key, DAY_MS)
  call('ZADD', K.workers(), now, p.worker)
  note_other_shards(p.worker, p.running)
  call('ZADD', K.counted(), now + LIVE_MS, p.worker)
  count_room(p.worker, room_of(p.worker))

  local lost, cancelled, renewed = {}, {}, {}
  for i = 2, #args, 2 do
    local id = args[i]
    local f = call('HMGET', K.record(id), 'token', 'cancel')
    if f[1] ~= args[i + 1] then
      lost[#lost + 1] = args[i + 1]
    else
      if f[2] then cancelled[#cancelled + 1] = id end
      renewed[#renewed + 1] = id
    end
  end
  local lapses, batch = string.format('%d', now + LEASE_MS), {}
  for i, id in ipairs(renewed) do
    batch[#batch + 1], batch[#batch + 2] = lapses, id
    if #batch == 1000 or i == #renewed then
      call('ZADD', K.leases(), unpack(batch))
      batch = {}
    end
  end
  admit()
  return {lost, cancelled, call('EXISTS', K.routing())}
end)

-- Replace the credentials that each tenant uses. In: routing (a tenant, or '*' -> a list of names).
define('publish_routing', function(p)
  call('DEL', K.routing())
  for tenant, names in pairs(p.routing) do call('HSET', K.routing(), tenant, cjson.encode(names)) end
  call('PEXPIRE', K.routing(), DAY_MS)
end)

-- A worker has stopped. In: worker.
define('goodbye', function(p)
  forget_worker(p.worker)
end)
