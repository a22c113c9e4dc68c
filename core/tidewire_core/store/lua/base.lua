-- What every operation shares: Redis's clock, the record, and the indexes.
--
-- Functions don't roll back, so each one checks before it writes. Each is also safe to repeat.

local FORMAT = 1
local LEASE_MS = 7000
local DAY_MS = 86400000
local STATUSES = {'queued', 'in_progress', 'completed', 'failed', 'cancelled'}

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
      serving_since = serving_since or now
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

-- A generation's plan (fixed at create) with its changing fields. `phase` is waiting, delayed,
-- offered, running or batched, and false once it has ended.
local function load(id)
  local key = K.record(id)
  local f = call('HMGET', key, 'plan', 'order', 'status', 'phase', 'token', 'claims', 'cancel', 'crashes')
  if not f[1] then return nil end
  local g = cjson.decode(f[1])
  g.id, g.key, g.order, g.status, g.phase, g.token = id, key, f[2], f[3], f[4], f[5]
  g.claims, g.cancel, g.crashes = number(f[6]), f[7], number(f[8])
  g.account = g.customer and g.tenant .. ':' .. g.customer
  return g
end

-- A counter in a hash, which leaves nothing behind at zero.
local function count(key, field, by)
  if by ~= 0 and call('HINCRBY', key, field, by) <= 0 then call('HDEL', key, field) end
end

local function set_phase(g, phase)
  count(K.depths(), g.priority, (phase == 'waiting' and 1 or 0) - (g.phase == 'waiting' and 1 or 0))
  g.phase = phase
  if phase then call('HSET', g.key, 'phase', phase) else call('HDEL', g.key, 'phase') end
end

local function index_keys(g, status)
  local keys = {K.index(g.tenant, status, 'all')}
  for _, scope in ipairs({'conversation', 'group', 'customer'}) do
    if g[scope] then keys[#keys + 1] = K.index(g.tenant, status, scope .. ':' .. g[scope]) end
  end
  return keys
end

local function unindex(g)
  for _, key in ipairs(index_keys(g, g.status)) do call('ZREM', key, g.id) end
end

local function set_status(g, status)
  if g.status then unindex(g) end
  g.status = status
  call('HSET', g.key, 'status', status)
  for _, key in ipairs(index_keys(g, status)) do call('ZADD', key, g.order, g.id) end
end

-- The member of the expiry set: all that `unindex` needs once the record itself has gone.
local function expiry_entry(g)
  return table.concat({g.id, g.tenant, g.status, g.conversation or '', g.group or '', g.customer or ''}, '\n')
end

local function from_expiry_entry(entry)
  local g, next_part = {}, string.gmatch(entry .. '\n', '([^\n]*)\n')
  for _, name in ipairs({'id', 'tenant', 'status', 'conversation', 'group', 'customer'}) do
    local part = next_part()
    g[name] = part ~= '' and part or nil
  end
  return g
end
