-- A world for `pace.lua` to run in, with a clock of its own, so that minutes take milliseconds.
-- Shards wake as they ask to, their messages take 30 ms, and upstream is the simulator's token bucket.

local world = cjson.decode(ARGV[1])
local SHARDS, shard, now = world.shards, 0, 1e9
local STEP_MS, MAIL_MS, ANSWER_MS = 5, 30, 40
local stored, handlers, later, wake, waiting = {}, {}, {}, {}, {}

local K = {
  pace = function(credential, model) return 'pace' .. credential .. model end,
  pace_share = function(credential, model) return 'share' .. credential .. model end,
}
local function call(command, key, value)
  if command == 'GET' then return stored[shard .. key] or false end
  stored[shard .. key] = value
end
local function after(ms, target, action)
  local at = now + math.ceil(ms / STEP_MS) * STEP_MS
  later[at] = later[at] or {}
  table.insert(later[at], {target, action})
end
local function handles(name, handler) handlers[name] = handler end
local function home_of() return SHARDS - 1 end
local function tell(target, name, values)
  if target == shard then return handlers[name](values) end
  after(MAIL_MS, target, function() handlers[name](values) end)
end
local function sweep_in(ms) wake[shard] = math.min(wake[shard] or math.huge, now + math.max(math.min(ms, 1000), 25)) end

-- PACE

local route, began = {'key', 'model'}, now
local allowance, allowance_at, reported_at = math.max(world.limit, 1), now, 0
local sent, refused, served, last_ms, urgent_ms = 0, 0, 0, 0, nil

local function arrive()
  allowance = math.min(allowance + (now - allowance_at) / 1000 * world.limit, math.max(world.limit, 1))
  allowance_at, sent = now, sent + 1
  local ok = allowance >= 1 and sent > world.refused_at_first
  if ok then allowance, served, last_ms = allowance - 1, served + 1, now - began else refused = refused + 1 end
  local remaining = math.floor(allowance)
  after(ANSWER_MS, shard, function()
    if world.headers and now - reported_at >= 1000 then
      reported_at = now
      note_allowance(route, world.limit * 60, remaining)
    end
    if ok then return end
    note_overload(route, true, world.wait_ms)
    after(world.wait_ms, shard, function() waiting[shard], wake[shard] = waiting[shard] + 1, now end)
  end)
end

local function start(urgent)
  local pace = load_pace(route)
  if not take_credit(pace, urgent) then return sweep_in(ms_until_credit(pace, urgent)) end
  save_pace(route, pace)
  return true
end

local function probe()
  if start(true) then urgent_ms = now - began - world.urgent_at_ms else after(25, 0, probe) end
end

for number = 0, SHARDS - 1 do waiting[number], wake[number] = 0, now end
for _ = 1, world.count do
  local number = math.random(SHARDS) - 1
  waiting[number] = waiting[number] + 1
end
if world.urgent_at_ms then after(world.urgent_at_ms, 0, probe) end

while served < world.count and now - began < 1e6 do
  for _, event in ipairs(later[now] or {}) do
    shard = event[1]
    event[2]()
  end
  for number = 0, SHARDS - 1 do
    if wake[number] and wake[number] <= now then
      shard, wake[number] = number, nil
      while waiting[shard] > 0 and start(false) do
        waiting[shard] = waiting[shard] - 1
        after(5 + math.random(20), shard, arrive)
      end
    end
  end
  now = now + STEP_MS
end
local used = served / (world.limit * (last_ms / 1000 + 1))
return cjson.encode({served = served, used = used, refused = refused / sent, last_ms = last_ms, urgent_ms = urgent_ms})
