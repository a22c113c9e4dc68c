-- Slots: what each worker has free, what each admitted generation holds, and a customer's share.

local LIVE_MS = 3500 -- a worker's slots count for this long after its heartbeat
local ROOMS = {'any', 'interactive', 'background'}

-- A worker's free slots: in all, and for each priority. What it runs for other shards counts too.
local function room_of(name)
  local slots, max_interactive, max_background, interactive, background, other_interactive, other_background =
    unpack(call('HMGET', K.worker(name), 'slots', 'max_interactive', 'max_background',
      'interactive', 'background', 'other_interactive', 'other_background'))
  interactive = number(interactive) + number(other_interactive)
  background = number(background) + number(other_background)
  local any = math.max(number(slots) - interactive - background, 0)
  return {
    any = any,
    interactive = math.max(math.min(any, number(max_interactive) - interactive), 0),
    background = math.max(math.min(any, number(max_background) - background), 0),
  }
end

-- The fleet's room is kept as a sum, so that no call has to read every worker. This replaces one
-- worker's part of it; with no `room`, it takes that part out.
local function count_room(name, room)
  local totals = call('HMGET', K.room(), 'of ' .. name, unpack(ROOMS))
  local before, fields = cjson.decode(totals[1] or '{}'), {}
  for i, kind in ipairs(ROOMS) do
    fields[2 * i - 1], fields[2 * i] = kind, number(totals[i + 1]) - (before[kind] or 0) + (room and room[kind] or 0)
  end
  if room then return call('HSET', K.room(), 'of ' .. name, cjson.encode(room), unpack(fields)) end
  call('HSET', K.room(), unpack(fields))
  call('HDEL', K.room(), 'of ' .. name)
  call('ZREM', K.counted(), name)
  if call('EXISTS', K.counted()) == 0 then call('DEL', K.room()) end
end

local function forget_worker(name)
  count_room(name, nil)
  call('ZREM', K.workers(), name)
  call('DEL', K.worker(name))
end

local function fleet_room()
  for _, name in ipairs(due(K.counted(), 100)) do count_room(name, nil) end
  local any, for_interactive, for_background = unpack(call('HMGET', K.room(), unpack(ROOMS)))
  local interactive, background = call('ZCARD', K.offered('interactive')), call('ZCARD', K.offered('background'))
  return {
    any = number(any) - interactive - background,
    interactive = number(for_interactive) - interactive,
    background = number(for_background) - background,
  }
end

-- `running` is how many of each priority the worker runs, for all shards together.
local function note_other_shards(name, running)
  if SHARDS == 1 or not running then return end
  for _, priority in ipairs({'interactive', 'background'}) do
    local here = number(call('HGET', K.worker(name), priority))
    call('HSET', K.worker(name), 'other_' .. priority, math.max(number(running[priority]) - here, 0))
  end
end

local function count_load(hold, sign)
  if not hold.worker or call('EXISTS', K.worker(hold.worker)) == 0 then return end
  local key = K.worker(hold.worker)
  count(key, hold.priority, sign)
  count(key, 'bytes', sign * hold.bytes)
  if hold.suspect then count(key, 'suspects', sign) end
  if call('ZSCORE', K.counted(), hold.worker) then count_room(hold.worker, room_of(hold.worker)) end
end

-- A customer's running generations are counted at its home shard. A generation on another shard asks
-- there for a slot, and its lane is parked until one is granted. It gives the slot back unless it can
-- start soon, since its queue may be paused, or have no worker, while the customer's other work could run.

local GRANT_MS = 1000

local function has_free_slot(account)
  local most = limit_of({account = account, tenant = string.match(account, '[^:]+')}, 'max_concurrent')
  return not most or number(call('HGET', K.account(account), 'running')) < most
end

-- Looks again at all that a customer's max_concurrent holds back.
local function unpark(account)
  relink_parked(account)
  while SHARDS > 1 and call('EXISTS', K.slot_line(account)) == 1 and has_free_slot(account) do
    local id = call('ZPOPMIN', K.slot_line(account))[1]
    adjust(account, 'running', 1)
    tell(shard_of(id), 'slot granted', {id = id, account = account})
  end
end

handles('slot wanted', function(m)
  call('ZADD', K.slot_line(m.account), 'NX', micros, m.id)
  unpark(m.account)
end)

handles('slot not wanted', function(m)
  call('ZREM', K.slot_line(m.account), m.id)
end)

handles('slot taken', function(m)
  adjust(m.account, 'running', 1)
end)

handles('slot freed', function(m)
  adjust(m.account, 'running', -1)
  unpark(m.account)
end)

handles('slot granted', function(m)
  if call('HGET', K.record(m.id), 'slot') == 'wanted' then
    call('HSET', K.record(m.id), 'slot', 'granted')
    call('ZADD', K.grants(), now + GRANT_MS, m.id)
  else
    tell(home_of(m.account), 'slot freed', m)
  end
  relink_parked(m.account)
end)

-- Whether g's customer may run one more. If only another shard knows, it is asked.
local function customer_has_room(g)
  if not g.account or g.slot == 'granted' then return true end
  if home_of(g.account) == shard then return has_free_slot(g.account) end
  if not limit_of(g, 'max_concurrent') then return true end
  if not g.slot and g.phase == 'waiting' then
    call('HSET', g.key, 'slot', 'wanted')
    tell(home_of(g.account), 'slot wanted', {id = g.id, account = g.account})
  end
  return false
end

-- For a generation that stops waiting. Returns whether it is left with a slot that was granted.
local function withdraw_request(g, is_admitted)
  local slot = g.slot
  if not slot then return false end
  g.slot = nil
  call('HDEL', g.key, 'slot')
  call('ZREM', K.grants(), g.id)
  if slot == 'granted' and is_admitted then return true end
  tell(home_of(g.account), slot == 'granted' and 'slot freed' or 'slot not wanted', {id = g.id, account = g.account})
  relink_parked(g.account)
  return false
end

local function hold_of(id)
  local stored = call('HGET', K.holds(), id)
  return stored and cjson.decode(stored)
end

-- A hold is kept apart from the record, so that a slot is freed even if the record was evicted.
-- `g.has_slot` says that its customer is charged for one already.
local function take_hold(g, hold)
  hold.priority, hold.account, hold.bytes = g.priority, g.account, g.bytes + (g.history_bytes or 0)
  call('HSET', K.holds(), g.id, cjson.encode(hold))
  count_load(hold, 1)
  if g.account and not g.has_slot then tell(home_of(g.account), 'slot taken', {account = g.account}) end
end

-- With `keeps_slot`, another hold follows at once. Returns whether the customer is still charged for one.
local function drop_hold(id, keeps_slot)
  local hold = hold_of(id)
  call('ZREM', K.leases(), id)
  if not hold then return false end
  call('HDEL', K.holds(), id)
  call('ZREM', K.offered(hold.priority), id)
  count_load(hold, -1)
  if hold.account and not keeps_slot then tell(home_of(hold.account), 'slot freed', {account = hold.account}) end
  return keeps_slot
end
