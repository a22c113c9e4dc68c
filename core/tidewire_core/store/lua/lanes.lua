-- Waiting work, and the slots that admitted work takes.
--
-- Lanes form a tree of sorted sets: priority > models > tenant > customer > generation. At each level
-- the member served longest ago goes next, so no backlog starves another.

local function lane_path(g)
  return {g.priority, g.models, g.tenant, g.customer or ''}
end

local function lane_key(path, depth)
  return K.lane(table.concat(path, '\n', 1, depth))
end

local function link_lane(path, first)
  for depth = 1, 3 do
    call('ZADD', lane_key(path, depth), first and 'LT' or 'NX', first and 0 or micros, path[depth + 1])
  end
end

-- Takes a customer's lane out of the tree, and each branch that this leaves empty.
local function unlink_lane(path)
  for depth = 3, 1, -1 do
    local key = lane_key(path, depth)
    call('ZREM', key, path[depth + 1])
    if call('EXISTS', key) == 1 then return end
  end
end

-- `first` is for work that has been started or admitted before.
local function enqueue(g, first)
  set_phase(g, 'waiting')
  if g.priority == 'batch' then
    call('ZADD', K.batchable(g.headers), g.order, g.id)
    call('SADD', K.batch_kinds(), g.headers)
    return
  end
  local path = lane_path(g)
  call('ZADD', lane_key(path, 4), first and g.order - 2 ^ 52 or g.order, g.id)
  link_lane(path, first)
end

local function delay(g, ms)
  set_phase(g, 'delayed')
  call('ZADD', K.delayed(), now + ms, g.id)
  sweep_in(ms)
end

local function leave_lane(path, id)
  call('ZREM', lane_key(path, 4), id)
  if call('EXISTS', lane_key(path, 4)) == 0 then unlink_lane(path) end
end

local function dequeue(g)
  if g.phase == 'delayed' then
    call('ZREM', K.delayed(), g.id)
  elseif g.phase == 'waiting' and g.priority == 'batch' then
    call('ZREM', K.batchable(g.headers), g.id)
  elseif g.phase == 'waiting' then
    leave_lane(lane_path(g), g.id)
  end
end

local function unpark(account)
  for _, entry in ipairs(call('SPOP', K.parked(account), 1000)) do
    local path = cjson.decode(entry)
    if call('EXISTS', lane_key(path, 4)) == 1 then link_lane(path) end
  end
end

local function count_load(hold, sign)
  if hold.worker and call('EXISTS', K.worker(hold.worker)) == 1 then
    local key = K.worker(hold.worker)
    count(key, hold.priority, sign)
    count(key, 'bytes', sign * hold.bytes)
    if hold.suspect then count(key, 'suspects', sign) end
  end
  adjust(hold.account, 'running', sign)
end

local function hold_of(id)
  local stored = call('HGET', K.holds(), id)
  return stored and cjson.decode(stored)
end

-- A hold is kept apart from the record, so that a slot is freed even if the record was evicted.
local function take_hold(g, hold)
  hold.priority, hold.account, hold.bytes = g.priority, g.account, g.bytes
  call('HSET', K.holds(), g.id, cjson.encode(hold))
  count_load(hold, 1)
end

local function drop_hold(id)
  local hold = hold_of(id)
  call('ZREM', K.leases(), id)
  if not hold then return end
  call('HDEL', K.holds(), id)
  call('ZREM', K.offered(hold.priority), id)
  count_load(hold, -1)
  if hold.account then unpark(hold.account) end
end
