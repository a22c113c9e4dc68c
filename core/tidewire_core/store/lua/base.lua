-- What every operation shares: Redis's clock and the record.
--
-- Functions don't roll back, so each one checks before it writes. Each is also safe to repeat.
-- The key builders in K and the constants that Python shares come from `library.py`.

local DAY_MS = 86400000
local SOON_MS = 25
local EARLY_MS = 5 -- a timer may fire this much before its time

local shard, now, micros, offers, due_ms, call
local serving_since -- the first call to this Redis process, so also the time of a restart or a failover

-- One process is enough to sweep early. The first caller to learn of a need is asked, and the others are
-- spared until then. If that process is gone, the sweep of each second takes over.
local function promise_sweep(ms)
  local promised = tonumber(call('GET', K.wake()))
  if ms >= 1000 or promised and promised > now + EARLY_MS and promised <= now + ms then return false end
  call('SET', K.wake(), now + ms, 'PX', 1000)
  return ms
end

-- `run` gets the named parameters and the raw arguments, which count from 2. The reply is its
-- result; the generations admitted on the way, for which the caller sends Celery messages; and in
-- how many ms the caller should sweep, if it matters.
-- All run when Redis is full, since running work must be able to end; `create` guards the memory.
local function define(name, run)
  redis.register_function{
    function_name = LIBRARY .. '_' .. name,
    flags = {'allow-oom'},
    callback = function(keys, args)
      call, stem = redis.call, keys[1]
      shard = SHARD_OF_STEM[stem]
      local time = call('TIME')
      micros = time[1] * 1000000 + time[2]
      now = math.floor(micros / 1000)
      serving_since = math.min(serving_since or now, now)
      offers, due_ms = {}, false
      local result = run(cjson.decode(args[1]), args)
      return {result or 0, offers, due_ms and promise_sweep(due_ms)}
    end,
  }
end

local function sweep_in(ms)
  due_ms = math.min(due_ms or math.huge, math.max(math.ceil(ms), SOON_MS))
end

local function number(value)
  return tonumber(value) or 0
end

-- How much of maxmemory is used. Some managed services forbid INFO here, so the caller passes its own
-- latest reading, which is up to a second old.
local function memory_share(callers_reading)
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return callers_reading or 0 end
  local most = number(string.match(info, 'maxmemory:(%d+)'))
  return most > 0 and number(string.match(info, 'used_memory:(%d+)')) / most or 0
end

local function publish(channel, message)
  call(PUBLISH, channel, message)
end

-- The time in microseconds, as a string, moved up so that it is later than any given out before and so that
-- no two shards give out the same.
local function next_order()
  local order = math.max(micros, number(call('GET', K.clock())) + 1)
  order = string.format('%d', order + (shard - order) % SHARDS)
  call('SET', K.clock(), order, 'PX', DAY_MS)
  return order
end

local function due(key, limit)
  return call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, limit)
end

-- A generation, called `g` everywhere: its plan, with the fields of its record that change.
local function from_plan(id, plan)
  local g = cjson.decode(plan)
  g.id, g.key, g.crashes = id, K.record(id), 0
  g.account = g.customer and g.tenant .. ':' .. g.customer
  return g
end

local function load(id)
  local plan, format, order, status, phase, token, claims, cancel, crashes, tree, follows, credentials, slot =
    unpack(call('HMGET', K.record(id),
      'plan', 'format', 'order', 'status', 'phase', 'token', 'claims', 'cancel', 'crashes', 'tree', 'follows',
      'credentials', 'slot'))
  if not plan then return nil end
  local g = from_plan(id, plan)
  g.format, g.order, g.status, g.phase, g.token = number(format), order, status, phase or 'ended', token
  g.claims, g.cancel, g.crashes = number(claims), cancel, number(crashes)
  g.tree, g.follows, g.credentials, g.slot = tree, follows, credentials, slot
  return g
end

local function is_live(g)
  return g ~= nil and g.phase ~= 'ended'
end

-- A counter in a hash, which leaves nothing behind at zero.
local function count(key, field, by)
  if by ~= 0 and call('HINCRBY', key, field, by) <= 0 then call('HDEL', key, field) end
end
