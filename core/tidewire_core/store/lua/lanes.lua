-- Waiting work.
--
-- Lanes form a tree of sorted sets: priority > tenant > routes > customer > generation. At each level
-- the member served longest ago goes next, so no backlog starves another. A branch holds the generations
-- that share their models and credentials, so a cool-down holds up only that branch.

local AHEAD_OF_ALL = 2 ^ 52 -- taken from an order, it puts that generation before any new one

-- A JSON list of the names of a tenant's credentials, as the workers have published it.
local function credentials_of(tenant)
  return call('HGET', K.routing(), tenant) or call('HGET', K.routing(), '*') or '[""]'
end

local function lane_path(g)
  -- Work that was queued in format 1 has no credentials, and its lane has the models above the tenant.
  if not g.credentials then return {g.priority, g.models, g.tenant, g.customer or ''} end
  return {g.priority, g.tenant, g.models .. g.credentials, g.customer or ''}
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

local function send_to_back(path, depth)
  micros = micros + 1
  call('ZADD', lane_key(path, depth), 'XX', micros, path[depth + 1])
end

-- Sets a lane aside, because its customer is at its max_concurrent.
local function park(g, path)
  call('SADD', K.parked(g.account), cjson.encode(path))
  call('SADD', K.parked_customers(g.tenant), g.customer)
  unlink_lane(path)
end

local function tidy_parked(account)
  local tenant, customer = string.match(account, '([^:]+):(.+)')
  if call('EXISTS', K.parked(account)) == 0 then call('SREM', K.parked_customers(tenant), customer) end
end

local function relink_parked(account)
  local parked = call('SPOP', K.parked(account), 1000)
  if parked[1] then tidy_parked(account) end
  for _, entry in ipairs(parked) do
    local path = cjson.decode(entry)
    if call('EXISTS', lane_key(path, 4)) == 1 then link_lane(path) end
  end
end

local function leave_lane(path, id, account)
  call('ZREM', lane_key(path, 4), id)
  if call('EXISTS', lane_key(path, 4)) == 1 then return end
  unlink_lane(path)
  if account and call('SREM', K.parked(account), cjson.encode(path)) == 1 then tidy_parked(account) end
end

local function queue_is_paused(priority)
  return call('HEXISTS', K.queue_pauses(), priority) == 1
end

-- For how many ms, in all, a priority has ever been paused.
local function time_paused(priority)
  local since, before = unpack(call('HMGET', K.queue_pauses(), priority, priority .. '_ms'))
  return number(before) + (since and math.max(now - since, 0) or 0)
end
