-- Admission: offer waiting generations while live workers have free slots, interactive ones first.

local OFFER_MS = 2000
-- The most that one call looks at. Whatever is passed over goes to the back, and the sweep goes on.
local STEPS, TENANTS, BRANCHES = 256, 64, 8

-- Takes a start from the first route that isn't cooling, or from any if all are, and returns that route.
-- If it must wait, a sweep is asked for at the time when it needn't.
local function pick_route(g, urgent)
  local routes = {}
  for _, credential in ipairs(cjson.decode(credentials_of(g.tenant))) do
    for model in string.gmatch(g.models, '[^\t]+') do routes[#routes + 1] = {credential, model} end
  end
  for _, wants_cooling in ipairs({false, true}) do
    for _, route in ipairs(routes) do
      local pace = load_pace(route)
      if is_cooling(pace, urgent) == wants_cooling then
        if take_credit(pace, urgent) then
          save_pace(route, pace)
          return route
        end
        sweep_in(ms_until_credit(pace, urgent))
        if not wants_cooling then return nil end
      end
    end
  end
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
  if queue_is_paused(g.priority) then return false end
  local free = fleet_room()
  return has_room(free, g.priority) and customer_has_room(g) and offer(g, free)
end

-- One step in a branch. Returns false when its routes must wait.
local function admit_from_branch(path, free)
  path[4] = call('ZRANGE', lane_key(path, 3), 0, 0)[1] or ''
  local id = call('ZRANGE', lane_key(path, 4), 0, 0)[1] or ''
  local g = load(id)
  if not g or g.phase ~= 'waiting' then
    leave_lane(path, id)
  elseif not customer_has_room(g) then
    park(g, path)
  elseif offer(g, free) then
    for depth = 1, 3 do send_to_back(path, depth) end
  else
    return false
  end
  return true
end

-- One step for a tenant. `cooling` holds the branches that this call has found to be waiting.
local function admit_from_tenant(priority, tenant, free, cooling)
  local branches = call('ZRANGE', lane_key({priority, tenant}, 2), 0, BRANCHES - 1)
  if not branches[1] then return call('ZREM', K.lane(priority), tenant) == 1 end
  for _, branch in ipairs(branches) do
    local path = {priority, tenant, branch}
    if not cooling[branch] and admit_from_branch(path, free) then return true end
    cooling[branch] = true
    if #branches == BRANCHES then send_to_back(path, 2) end
  end
  return false
end

local function admit()
  local free, steps = nil, STEPS
  for _, priority in ipairs({'interactive', 'background'}) do
    local moved, cooling = true, {}
    while moved do
      moved = false
      local tenants = call('ZRANGE', K.lane(priority), 0, TENANTS - 1)
      if not tenants[1] or queue_is_paused(priority) then break end
      free = free or fleet_room()
      for _, tenant in ipairs(tenants) do
        if not has_room(free, priority) then break end
        if steps == 0 then return sweep_in(0) end
        steps = steps - 1
        if admit_from_tenant(priority, tenant, free, cooling) then
          moved = true
        elseif #tenants == TENANTS then
          send_to_back({priority, tenant}, 1)
        end
      end
    end
  end
end
