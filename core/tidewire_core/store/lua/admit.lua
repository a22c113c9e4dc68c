-- Admission: offer waiting generations while live workers have free slots, interactive ones first.

local OFFER_MS = 2000
local LIVE_MS = 3500
local STEPS, LANES = 256, 64 -- the most that one call does; the sweep goes on from there

-- A worker's free slots: in all, and for each priority.
local function room_of(name)
  local slots, max_interactive, max_background, interactive, background, bytes, max_bytes, suspects =
    unpack(call('HMGET', K.worker(name),
      'slots', 'max_interactive', 'max_background', 'interactive', 'background', 'bytes', 'max_bytes', 'suspects'))
  local any = math.max(number(slots) - number(interactive) - number(background), 0)
  return {
    any = any,
    interactive = math.max(math.min(any, number(max_interactive) - number(interactive)), 0),
    background = math.max(math.min(any, number(max_background) - number(background)), 0),
    bytes = number(bytes), max_bytes = number(max_bytes), suspects = number(suspects),
  }
end

local function fleet_room()
  local interactive, background = call('ZCARD', K.offered('interactive')), call('ZCARD', K.offered('background'))
  local free = {any = -interactive - background, interactive = -interactive, background = -background}
  for _, name in ipairs(call('ZRANGEBYSCORE', K.workers(), now - LIVE_MS, '+inf')) do
    local room = room_of(name)
    for _, kind in ipairs({'any', 'interactive', 'background'}) do free[kind] = free[kind] + room[kind] end
  end
  return free
end

-- Takes a start from the first route that isn't cooling, or from any if all are, and returns that route.
local function pick_route(g, urgent)
  local routes = {}
  for _, credential in ipairs(cjson.decode(credentials_of(g.tenant))) do
    for model in string.gmatch(g.models, '[^\t]+') do routes[#routes + 1] = {credential, model} end
  end
  for _, wants_cooling in ipairs({false, true}) do
    for _, route in ipairs(routes) do
      local pace = load_pace(route)
      if is_cooling(pace) == wants_cooling then
        if take_credit(pace, urgent) then
          save_pace(route, pace)
          return route
        end
        if not wants_cooling then return nil end
      end
    end
  end
end

local function customer_is_full(g)
  local most = limit_of(g, 'max_concurrent')
  return most and number(call('HGET', K.account(g.account), 'running')) >= most
end

local function has_room(free, priority)
  return free.any > 0 and free[priority] > 0
end

-- Returns false when its routes must wait.
local function offer(g, free)
  -- Work from a lost worker was running a moment ago, so it adds nothing to upstream's load.
  local route = pick_route(g, g.priority == 'interactive' or g.crashes > 0)
  if not route then return false end
  move(g, 'offered')
  take_hold(g, {route = route})
  call('ZADD', K.offered(g.priority), now + OFFER_MS, g.id)
  offers[#offers + 1] = {g.id, g.priority}
  free.any, free[g.priority] = free.any - 1, free[g.priority] - 1
  return true
end

-- With nothing waiting ahead of it, new work needn't go through the lanes. Returns whether it was offered.
local function offer_at_once(g)
  if g.priority == 'batch' or call('EXISTS', K.lane('interactive'), K.lane(g.priority)) > 0 then return false end
  local free = fleet_room()
  return has_room(free, g.priority) and not customer_is_full(g) and offer(g, free)
end

-- One step in a branch of routes. Returns false when its routes must wait.
local function admit_one(priority, branch, free)
  local path = {priority, branch}
  for depth = 2, 4 do
    path[depth + 1] = call('ZRANGE', lane_key(path, depth), 0, 0)[1]
    if not path[depth + 1] then
      call('ZREM', lane_key(path, depth - 1), path[depth])
      return true
    end
  end
  local id = table.remove(path)
  local g = load(id)
  if not g or g.phase ~= 'waiting' then
    leave_lane(path, id)
    return true
  end
  if customer_is_full(g) then
    call('SADD', K.parked(g.account), cjson.encode(path))
    call('SADD', K.parked_customers(g.tenant), g.customer)
    unlink_lane(path)
    return true
  end
  if not offer(g, free) then return false end

  micros = micros + 1
  for depth = 1, 3 do call('ZADD', lane_key(path, depth), 'XX', micros, path[depth + 1]) end
  return true
end

local function admit()
  local free, steps = nil, STEPS
  for _, priority in ipairs({'interactive', 'background'}) do
    local root, moved = K.lane(priority), true
    while moved do
      moved = false
      local branches = call('ZRANGE', root, 0, LANES - 1)
      for _, branch in ipairs(branches) do
        free = free or fleet_room()
        if not has_room(free, priority) then break end
        if steps == 0 then return sweep_in(0) end
        steps = steps - 1
        if admit_one(priority, branch, free) then
          moved = true
        else
          sweep_in(0)
          if #branches == LANES then call('ZADD', root, 'XX', micros, branch) end
        end
      end
    end
  end
end
