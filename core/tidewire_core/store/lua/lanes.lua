-- Waiting work, and the slots that admitted work takes.
--
-- Lanes form a tree of sorted sets: priority > routes > tenant > customer > generation. At each level
-- the member served longest ago goes next, so no backlog starves another. Generations that share their
-- models and credentials share a branch, so a cool-down holds up only that branch.

local AHEAD_OF_ALL = 2 ^ 52 -- taken from an order, it puts that generation before any new one

-- A JSON list of the names of a tenant's credentials, as the workers have published it.
local function credentials_of(tenant)
  return call('HGET', K.routing(), tenant) or call('HGET', K.routing(), '*') or '[""]'
end

local function lane_path(g)
  return {g.priority, g.models .. (g.credentials or ''), g.tenant, g.customer or ''}
end

-- Generations of one kind can share a batch.
local function batch_kind(g)
  return g.batch_upstream and g.headers .. '\n' .. g.batch_upstream or g.headers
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

local function join_lane(g, first)
  local path = lane_path(g)
  call('ZADD', lane_key(path, 4), first and g.order - AHEAD_OF_ALL or g.order, g.id)
  link_lane(path, first)
end

local function tidy_parked(account)
  local tenant, customer = string.match(account, '([^:]+):(.+)')
  if call('EXISTS', K.parked(account)) == 0 then call('SREM', K.parked_customers(tenant), customer) end
end

local function leave_lane(path, id)
  call('ZREM', lane_key(path, 4), id)
  if call('EXISTS', lane_key(path, 4)) == 1 then return end
  unlink_lane(path)
  local account = path[3] .. ':' .. path[4]
  if call('SREM', K.parked(account), cjson.encode(path)) == 1 then tidy_parked(account) end
end

-- Puts back the lanes that were set aside because their customer was at its max_concurrent.
local function unpark(account)
  local parked = call('SPOP', K.parked(account), 1000)
  if parked[1] then tidy_parked(account) end
  for _, entry in ipairs(parked) do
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
  hold.priority, hold.account, hold.bytes = g.priority, g.account, g.bytes + (g.history_bytes or 0)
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
