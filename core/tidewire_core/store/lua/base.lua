-- What every operation shares: Redis's clock and the record.
--
-- Functions don't roll back, so each one checks before it writes. Each is also safe to repeat.
-- The key builders in K and the constants that Python shares come from `library.py`.

local DAY_MS = 86400000
local SOON_MS = 25

local now, micros, offers, due_ms, call
local serving_since -- the first call to this Redis process, so also the time of a restart or a failover

-- `run` gets the named parameters and the raw arguments, which count from 2. The reply is its
-- result; the generations admitted on the way, for which the caller sends Celery messages; and in
-- how many ms the caller should sweep, if it matters.
-- All run when Redis is full, since running work must be able to end; `create` guards the memory.
local function define(name, run)
  redis.register_function{
    function_name = LIBRARY .. '_' .. name,
    flags = {'allow-oom'},
    callback = function(_, args)
      call = redis.call
      local time = call('TIME')
      micros = time[1] * 1000000 + time[2]
      now = math.floor(micros / 1000)
      serving_since = math.min(serving_since or now, now)
      offers, due_ms = {}, false
      local result = run(cjson.decode(args[1]), args)
      return {result or 0, offers, due_ms}
    end,
  }
end

local function sweep_in(ms)
  due_ms = math.min(due_ms or math.huge, math.max(ms, SOON_MS))
end

local function number(value)
  return tonumber(value) or 0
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
  local plan, format, order, status, phase, token, claims, cancel, crashes, tree, follows, credentials =
    unpack(call('HMGET', K.record(id),
      'plan', 'format', 'order', 'status', 'phase', 'token', 'claims', 'cancel', 'crashes', 'tree', 'follows',
      'credentials'))
  if not plan then return nil end
  local g = from_plan(id, plan)
  g.format, g.order, g.status, g.phase, g.token = number(format), order, status, phase or 'ended', token
  g.claims, g.cancel, g.crashes = number(claims), cancel, number(crashes)
  g.tree, g.follows, g.credentials = tree, follows, credentials
  return g
end

local function is_live(g)
  return g ~= nil and g.phase ~= 'ended'
end

-- A counter in a hash, which leaves nothing behind at zero.
local function count(key, field, by)
  if by ~= 0 and call('HINCRBY', key, field, by) <= 0 then call('HDEL', key, field) end
end
