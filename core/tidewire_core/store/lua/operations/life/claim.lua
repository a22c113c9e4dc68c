-- Take a generation under a new token and lease.
-- In: id, token, mode, and by mode:
--   offered  worker, stopping, running (its load, in all shards); a Celery message has arrived
--   resume   worker, old_token, claims; Redis has lost writes of the worker that is running it
--   lapsed   its lease has run out
--   cancel   its worker hasn't answered a cancel
-- Out: 0, or {record, prompt, log length, last cursor, route (or 0), alone, the verdict of its budgets}.

-- A larger one is worth a round trip of its own, since Lua would copy it several times over.
local SMALL_PROMPT = 32768

local function claimed(g, hold, p)
  local length, cursor = log_head(g.id)
  local prompt = p.mode == 'offered' and g.bytes <= SMALL_PROMPT and call('GET', K.prompt(g.id))
  local route = type(hold.route) == 'table' and hold.route or 0
  return {call('HGETALL', g.key), prompt, length, cursor, route, hold.alone or 0, budget_verdict(g)}
end

-- How long to put off a generation that this worker mustn't run yet, or nil.
local function put_off(g, p)
  local reclaim_ms = ms_to_reclaim(g)
  if reclaim_ms then return reclaim_ms end
  note_other_shards(p.worker, p.running)
  if p.stopping or queue_is_paused(g.priority) or room_of(p.worker)[g.priority] == 0 then return 0 end
  local bytes, max_bytes, suspects = unpack(call('HMGET', K.worker(p.worker), 'bytes', 'max_bytes', 'suspects'))
  bytes = math.max(number(bytes), p.running and number(p.running.bytes) or 0)
  if bytes > 0 and bytes + g.bytes + (g.history_bytes or 0) > number(max_bytes) then return 500 end
  if g.crashes >= SUSPECT_AFTER_CRASHES and suspects then return 2000 end
end

local function may_claim(g, p)
  if p.mode == 'offered' then return g.phase == 'offered' end
  if p.mode == 'resume' then return g.token == p.old_token or g.claims < p.claims end
  if g.phase ~= 'running' then return false end
  if p.mode == 'cancel' then return g.cancel end
  return number(call('ZSCORE', K.leases(), g.id)) <= now
end

define('claim', function(p)
  local g = load(p.id)
  if not g then drop_hold(p.id) end
  -- A record in a newer format is left as it is, and is offered again until a newer worker gets it.
  if not is_live(g) or g.format > FORMAT then return end
  local before = hold_of(g.id) or {}
  if g.token == p.token then return claimed(g, before, p) end
  if not may_claim(g, p) then return end

  if p.mode == 'offered' then
    local wait_ms = put_off(g, p)
    if wait_ms then return delay(g, wait_ms) end
    if g.cancel then return cancel(g) end
  end

  local hold = {worker = p.worker, route = before.route, suspect = g.crashes >= SUSPECT_AFTER_CRASHES or nil}
  if before.worker and not p.worker then
    local held = call('HGET', K.worker(before.worker), 'held')
    hold.alone = held and number(held) <= 1 and 1 or nil
  end
  move(g, 'running')
  take_hold(g, hold)
  if p.worker then call('HINCRBY', K.worker(p.worker), 'held', 1) end
  call('HSET', g.key, 'token', p.token, 'claims', math.max(g.claims, p.claims or 0) + 1)
  call('HDEL', g.key, 'revision')
  call('ZADD', K.leases(), now + LEASE_MS, g.id)
  call('ZREM', K.deadlines(), g.id)
  start(g, p.token)
  return claimed(g, hold, p)
end)
