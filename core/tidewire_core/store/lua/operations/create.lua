-- Store a new generation and admit it if there is room.
-- In: id, digest (of the body, with an idempotency key); plan, options and the queued event. The
--     prompt is already under its upload key, since Lua would copy it several times over.
-- Out: {'created', order}, {'repeat', id}, or a refusal: {'mismatch'}, {'full'}, {'queue', limit},
--      {'budget', limit, ms until it resets} or {'busy', id}.

local UNWATCHED_MS = 10000
-- The share of maxmemory that new work may fill. The rest is for the work that is running.
local FILL = {interactive = 0.85, background = 0.7, batch = 0.7}

local function memory_allows(g)
  local info = call('INFO', 'memory')
  local most = number(string.match(info, 'maxmemory:(%d+)'))
  return most == 0 or number(string.match(info, 'used_memory:(%d+)')) < most * FILL[g.priority]
end

local function refusal_of(g)
  if not memory_allows(g) or call('EXISTS', K.upload(g.id)) == 0 then return {'full'} end
  local depth = limit_of(g, 'max_queued')
  if depth and call('ZCARD', K.index(g.tenant, 'queued', 'customer:' .. g.customer)) >= depth then
    return {'queue', depth}
  end
  if over_budget(g, g.reserve) then return {'budget', limit_of(g, 'tokens_per_day'), DAY_MS - now % DAY_MS} end
  for i = 1, g.conversation and 2 or 0 do
    local index = K.index(g.tenant, STATUSES[i], 'conversation:' .. g.conversation)
    local live = call('ZRANGE', index, 0, 0)[1]
    if live and call('EXISTS', K.record(live)) == 1 then return {'busy', live} end
    if live then call('ZREM', index, live) end
  end
end

local function create(p, args)
  local g = cjson.decode(args[2])
  g.id, g.key, g.crashes, g.account = p.id, K.record(p.id), 0, g.customer and g.tenant .. ':' .. g.customer
  if call('EXISTS', g.key) == 1 then return {'repeat', g.id} end
  local idempotency = g.idempotency and K.idempotency(g.tenant, g.idempotency)
  local first, digest = string.match(idempotency and call('GET', idempotency) or '', '(%S+) (%S+)')
  if first and call('EXISTS', K.record(first)) == 1 then
    return digest == p.digest and {'repeat', first} or {'mismatch'}
  end
  local refusal = refusal_of(g)
  if refusal then return refusal end

  g.order = string.format('%d', math.max(micros, number(call('GET', K.clock())) + 1))
  call('SET', K.clock(), g.order, 'PX', DAY_MS)
  call('HSET', g.key, 'format', FORMAT, 'plan', args[2], 'options', args[3], 'order', g.order)
  call('RENAME', K.upload(g.id), K.prompt(g.id))
  call('PERSIST', K.prompt(g.id))
  if idempotency then call('SET', idempotency, g.id .. ' ' .. p.digest) end
  set_status(g, 'queued')
  write_frame(g, '0', args[4])
  adjust(g.account, 'reserved', g.reserve)
  call('ZADD', K.deadlines(), now + g.deadline_ms, g.id)
  if g.unwatched then call('ZADD', K.unwatched(), now + UNWATCHED_MS, g.id) end
  if g.conversation then call('PUBLISH', K.conversation(g.tenant, g.conversation), g.id) end
  if not offer_at_once(g) then
    enqueue(g)
    admit()
  end
  return {'created', g.order}
end

define('create', function(p, args)
  local result = create(p, args)
  if result[1] ~= 'created' then call('UNLINK', K.upload(p.id)) end
  return result
end)

-- Note that these generations have a viewer. `slack_ms` covers the time until the next such call.
define('watched', function(p, args)
  for i = 2, #args do call('ZADD', K.unwatched(), 'XX', now + UNWATCHED_MS + p.slack_ms, args[i]) end
end)
