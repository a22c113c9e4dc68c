-- The one place where a phase changes. `generation/lifecycle.py` has the table, and says what each means.
--
-- Each phase keeps its generation somewhere: a lane, the delayed set, a slot. `move` takes it out of
-- the old place, and its caller puts it in the new one.

local UNWATCHED_MS = 10000

local function leave_slot(g, next_phase)
  g.has_slot = drop_hold(g.id, next_phase == 'running')
end

local LEAVE = {
  waiting = function(g, next_phase)
    count(K.depths(), g.priority, -1)
    if g.priority == 'batch' then
      call('ZREM', K.batchable(batch_kind(g)), g.id)
    else
      leave_lane(lane_path(g), g.id, g.account)
      g.has_slot = withdraw_request(g, next_phase ~= 'ended')
    end
  end,
  delayed = function(g) call('ZREM', K.delayed(), g.id) end,
  offered = leave_slot,
  running = leave_slot,
  paused = function(g)
    reserve(g)
    call('HDEL', g.key, 'asked', 'error')
  end,
}

local function move(g, phase)
  assert(NEXT_PHASES[g.phase][phase], 'a generation that is ' .. g.phase .. ' cannot become ' .. phase)
  if LEAVE[g.phase] then LEAVE[g.phase](g, phase) end
  g.phase = phase
  if phase == 'ended' then call('HDEL', g.key, 'phase') else call('HSET', g.key, 'phase', phase) end
end

-- `first` is for work that has been started or admitted before.
local function enqueue(g, first)
  move(g, 'waiting')
  count(K.depths(), g.priority, 1)
  if g.priority == 'batch' then
    call('ZADD', K.batchable(batch_kind(g)), g.order, g.id)
    call('SADD', K.batch_kinds(), batch_kind(g))
    return
  end
  g.credentials = credentials_of(g.tenant)
  call('HSET', g.key, 'credentials', g.credentials)
  join_lane(g, first)
  -- Only the head of a lane can use its customer's slot, so one that g has displaced gives its own back.
  local second = SHARDS > 1 and g.account and load(call('ZRANGE', lane_key(lane_path(g), 4), 1, 1)[1] or '')
  if second then withdraw_request(second, false) end
end

local function delay(g, ms)
  move(g, 'delayed')
  call('ZADD', K.delayed(), now + ms, g.id)
  sweep_in(ms)
end

-- Tells callers and viewers that work has begun, or has begun again after a pause.
local function start(g, token)
  if g.status ~= 'in_progress' then
    set_status(g, 'in_progress')
    add_frame(g, token, '{"type":"generation.started"}')
  end
end

-- It notes how long the queue has been paused so far, so that any later pause can be added.
local function set_deadline(g, ms)
  local paused_ms = time_paused(g.priority)
  if paused_ms > 0 then call('HSET', g.key, 'paused_ms', paused_ms) end
  call('ZADD', K.deadlines(), now + ms, g.id)
end

-- Starts the time that a generation may wait for a worker, and go without a viewer.
local function start_clocks(g)
  set_deadline(g, g.deadline_ms)
  if g.unwatched then call('ZADD', K.unwatched(), now + UNWATCHED_MS, g.id) end
end

-- A conversation's viewers can't watch this one yet, so it doesn't count as unwatched. Its deadline is
-- only a time to look again at what is ahead of it.
local function block(g)
  move(g, 'blocked')
  set_deadline(g, g.deadline_ms)
  if g.unwatched then call('ZADD', K.unwatched(), '+inf', g.id) end
end

-- A new Redis may have lost a claim, and even an end that viewers have seen. Their worker gets 3 s to write
-- them again, and until then nothing else may run or end the generation. Returns the ms that are left, or nil.
local function ms_to_reclaim(g)
  local left = serving_since + 3000 - now
  if left > 0 and g.order / 1000 < serving_since and g.priority ~= 'batch' then return left end
end

local function is_answered(g, keys)
  for _, key in ipairs(keys) do
    if call('HEXISTS', g.key, ANSWER_PART .. key) == 0 then return false end
  end
  return true
end

-- Waits for an answer to each of `keys`, holding no slot and no part of a budget.
local function pause(g, keys)
  move(g, 'paused')
  release(g)
  set_status(g, 'requires_action')
  call('HSET', g.key, 'asked', cjson.encode(keys))
end

local function resume(g)
  enqueue(g, true)
  set_deadline(g, g.deadline_ms)
  start(g, '0')
end
