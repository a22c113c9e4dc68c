-- One cool-down for the whole fleet, for each route (a credential and a model).
--
-- A route's bucket fills with credit, and each start spends one. Its rate moves like TCP's window: it grows
-- quickly up to a threshold, slowly past it, and is cut when refusals cluster. It never exceeds what
-- upstream's own headers allow. Background work always draws on the bucket, so a backlog starts gently.
-- Interactive work is urgent: it draws on it, first, only while the route is cooling.
--
-- A 429 is about our own rate, so a few close together are enough for a cut. A 529 is about everyone's,
-- and slowing down won't stop a trickle of them, so they count only when they are a large share.

local load_pace, save_pace, is_cooling, take_credit, ms_until_credit, note_overload, note_allowance

do -- Lua allows the library 200 local names in all, so the rest stay inside this block.

local FIRST_RATE, MIN_RATE, MAX_RATE = 4, 0.5, 5000 -- starts a second
local EASY_RATE = 20 -- a route may reach this rate without having been seen to use it
local BURST_S = 0.25
local COOLING_MS = 3000
local LONGEST_HOLD_MS = 60000
local KNOWN_MS = 30000 -- for this long after a cut, less proof is needed that the limit is met again
local BOLDER_MS, BOLDER_STARTS = 8000, 35 -- slow growth speeds up with each such stretch that has no refusal
local CUT_GAP_MS = SHARDS > 1 and 600 or 250 -- refusals this soon after a cut were already on their way
local STRIKES, STRIKE_GAP_STARTS, STRIKE_GAP_MS = 3, 25, 10000 -- what makes refusals a cluster
local OVERLOAD_SHARE = 0.4
local TRIM, TRIM_AFTER_STARTS = 0.93, 8 -- a 429 after this many good starts means that the limit is just below
local SAFE_SHARE = 0.96 -- of a stated limit, since requests don't arrive as evenly as they start
local SPARE_SHARE, SPEND_OVER_S = 0.1, 10 -- what is left of a stated allowance, and how soon the rest is spent

local function new_bucket()
  return {
    rate = FIRST_RATE, -- starts a second
    credit = 1, -- starts that may be made at once
    threshold = MAX_RATE, -- the rate past which growth is slow
    ceiling = nil, -- the rate that upstream's headers allow, if it sends them
    at = now, -- when these figures were brought up to date
    starts = 0, -- in about the last second
    refusals = 0, -- in about the last second
    cooling = 0, -- until when urgent work is paced too
    held = 0, -- until when only urgent work starts
    cut_at = 0, -- when the rate was last cut
    strikes = 0, -- refusals in the present cluster
    struck_at = 0, -- when the latest of them came
    clean = 0, -- starts since then
    run = 0, -- starts since the cluster began
  }
end

-- Brings a stored bucket or share up to date, and returns it with the seconds that have passed.
local function load_faded(key, new)
  local stored = call('GET', key)
  local p = stored and cjson.decode(stored) or new()
  local seconds = math.max(now - p.at, 0) / 1000
  for _, name in ipairs({'starts', 'refusals', 'unpaced'}) do -- so that each counts about the last second
    p[name] = p[name] and p[name] * math.exp(-seconds)
  end
  p.at = now
  return p, seconds
end

local function save_under(key, p)
  call('SET', key, cjson.encode(p), 'PX', 60000 + math.ceil(math.max(p.held - now, 0)))
end

local function load_bucket(route)
  local p, seconds = load_faded(K.pace(unpack(route)), new_bucket)
  p.credit = math.min(p.credit + seconds * p.rate, math.max(p.rate * BURST_S, 1))
  return p
end

local function save_bucket(route, p)
  save_under(K.pace(unpack(route)), p)
end

-- Whether work should prefer another route. However long upstream asked us to wait, urgent work probes.
function is_cooling(p, urgent)
  return p.cooling > now or not urgent and p.held > now
end

-- Urgent work waits for credit only while the route cools, and other work also while it is held.
local function ms_to_wait(p, urgent, ms_until_credit)
  return urgent and math.min(ms_until_credit, p.cooling - now) or math.max(ms_until_credit, p.held - now)
end

local function ms_until_bucket(p, urgent)
  return ms_to_wait(p, urgent, (1 - p.credit) / p.rate * 1000)
end

local function count_start(p)
  p.starts, p.clean, p.run = p.starts + 1, p.clean + 1, p.run + 1
end

local function spend(p)
  p.credit = p.credit - 1
  -- Only a rate that is in use has been shown to be safe.
  if p.rate < 2 * p.starts + EASY_RATE then
    local quick_step = math.min(1, p.rate / 8)
    local boldness = math.max(math.min((now - p.struck_at) / BOLDER_MS, p.clean / BOLDER_STARTS), 1)
    local slow_step = math.min(math.min(0.03, p.rate / 700) * boldness ^ 3, quick_step)
    local quickly = p.rate < p.threshold and p.cooling <= now
    p.rate = math.min(p.rate + (quickly and quick_step or slow_step), p.ceiling or MAX_RATE)
  end
  count_start(p)
end

local function take_from_bucket(p, urgent)
  if urgent and p.cooling <= now then
    count_start(p)
  elseif p.credit < 1 or not urgent and p.held > now then
    return false
  else
    spend(p)
  end
  return true
end

local function cut(p, wait_ms)
  local share = math.min(p.strikes / p.run, 1)
  if p.cooling <= now then
    p.rate = math.max(p.rate, p.starts - 2) -- urgent work may have run well above it
    if share <= 0.9 or p.cut_at == 0 then p.threshold = p.rate / 2 end -- an outage says nothing of the limit
  end
  p.rate = math.max(p.rate * math.max(0.5, 0.92 - share / 2), MIN_RATE)
  if p.cut_at == 0 then
    -- The first rate was only a guess, and halving it again and again would take a refusal for each step.
    -- Where a few starts got through, upstream's wait is the best word on how often one will.
    local through = p.starts - p.refusals
    local least = through > 0.25 and wait_ms > 0 and SAFE_SHARE * 1000 / wait_ms or FIRST_RATE
    p.rate = math.max(math.min(p.rate, through), math.min(least, FIRST_RATE), MIN_RATE)
    p.threshold = through > 0.25 and math.max(p.threshold, p.rate) or math.max(p.threshold, EASY_RATE / 2)
    if least < FIRST_RATE and p.rate == least then p.threshold = least end
  end
  p.rate = math.min(p.rate, p.ceiling or MAX_RATE)
  if share > 0.9 then
    p.held = math.max(p.held, now + math.min(wait_ms, LONGEST_HOLD_MS))
  else
    -- Some get through, so the limit is near, and retry-after concerns the refused ones alone.
    p.threshold = math.min(p.threshold, p.rate)
  end
  p.cooling, p.cut_at = now + COOLING_MS, now
  p.credit, p.strikes = 0, 0
end

-- One refusal fewer is proof enough where the limit was met lately, or where a backlog has only just begun:
-- its rate has grown from the first guess, and hardly anything has started yet.
local function strikes_for_a_cut(p, rate_limited)
  local just_begun = rate_limited and p.cut_at == 0 and p.rate > FIRST_RATE and p.starts <= FIRST_RATE
  return (just_begun or now - p.cut_at < KNOWN_MS) and STRIKES - 1 or STRIKES
end

local function strike(p, rate_limited, wait_ms)
  if now - p.cut_at < CUT_GAP_MS then return end
  local crept_past = rate_limited and p.cut_at > 0 and p.clean >= TRIM_AFTER_STARTS
  if p.strikes == 0 or crept_past or p.clean > STRIKE_GAP_STARTS or now - p.struck_at > STRIKE_GAP_MS then
    p.strikes, p.run = 0, 1
  end
  p.strikes, p.clean, p.struck_at = p.strikes + 1, 0, now
  if crept_past then
    p.rate = math.min(math.max(p.rate * TRIM, MIN_RATE), p.rate)
    p.threshold = math.min(p.threshold, p.rate)
  elseif p.strikes >= strikes_for_a_cut(p, rate_limited) then
    cut(p, wait_ms)
  end
end

-- With several shards, a route's bucket is at its home. Each shard keeps a share: the credit that it has
-- been granted, and a copy of the cool-down. Their clocks differ, so messages carry durations.

local GRANT_AHEAD_MS = 250 -- the home grants credit this long before it is due, to cover the way there and back
local GRANT_LASTS_MS, ASK_AGAIN_MS = 1000, 2000

local function home_of_route(route)
  return home_of(table.concat(route, '\n'))
end

local function new_share()
  return {
    credit = 0,
    from = 0, -- when that credit may be used
    ask_at = {urgent = 0, other = 0}, -- when each kind of work may next ask for more
    starts = 0, -- that used credit, in about the last second
    unpaced = 0, -- that needed none, in about the last second
    cooling = 0,
    held = 0,
    at = now,
  }
end

local function load_share(route)
  local share = load_faded(K.pace_share(unpack(route)), new_share)
  if now > share.from + GRANT_LASTS_MS then share.credit = 0 end
  share.route = route
  return share
end

local function save_share(route, share)
  save_under(K.pace_share(unpack(route)), share)
end

local function kind_of(urgent)
  return urgent and 'urgent' or 'other'
end

local function ms_until_share(share, urgent)
  return ms_to_wait(share, urgent, (share.credit >= 1 and share.from or share.ask_at[kind_of(urgent)]) - now)
end

local function ask_for_credit(share, urgent)
  share.ask_at[kind_of(urgent)] = now + ASK_AGAIN_MS
  save_share(share.route, share)
  local wanted = math.max(math.ceil(share.starts * BURST_S), 1)
  tell(home_of_route(share.route), 'want_credit', {route = share.route, from = shard, count = wanted, urgent = urgent})
  -- If the home is this shard, it has answered already.
  for name, value in pairs(load_share(share.route)) do share[name] = value end
end

local function take_from_share(share, urgent)
  if urgent and share.cooling <= now then
    share.unpaced = share.unpaced + 1
    return true
  end
  if not urgent and share.held > now then return false end
  if share.credit < 1 and share.ask_at[kind_of(urgent)] <= now then ask_for_credit(share, urgent) end
  if share.credit < 1 or share.from > now then return false end
  share.credit, share.starts = share.credit - 1, share.starts + 1
  return true
end

handles('want_credit', function(m)
  local p, granted = load_bucket(m.route), 0
  local wait_ms = math.max(ms_until_bucket(p, m.urgent), 0)
  while granted < m.count and ms_until_bucket(p, m.urgent) <= GRANT_AHEAD_MS do
    spend(p)
    granted = granted + 1
  end
  save_bucket(m.route, p)
  if granted == 0 then wait_ms = math.max(wait_ms - GRANT_AHEAD_MS, GRANT_AHEAD_MS) end
  tell(m.from, 'grant_credit', {route = m.route, count = granted, wait_ms = wait_ms, urgent = m.urgent})
end)

handles('grant_credit', function(m)
  local share = load_share(m.route)
  if m.count > 0 then share.credit, share.from = share.credit + m.count, now + m.wait_ms end
  share.ask_at[kind_of(m.urgent)] = now + m.wait_ms
  save_share(m.route, share)
  sweep_in(m.wait_ms)
end)

handles('cool_down', function(m)
  local share = load_share(m.route)
  share.cooling, share.held = now + m.cooling_ms, now + m.held_ms
  save_share(m.route, share)
end)

handles('overload', function(m)
  local p = load_bucket(m.route)
  -- Urgent starts in other shards never reach the bucket, so it takes the sender's estimate of them.
  local unseen = math.max(m.starts - p.starts, 0)
  local since = unseen * math.min(now - p.struck_at, STRIKE_GAP_MS) / 1000
  p.starts, p.clean, p.run, p.refusals = p.starts + unseen, p.clean + since, p.run + since, p.refusals + 1
  local cooled_until = p.cooling
  if m.rate_limited or p.refusals >= p.starts * OVERLOAD_SHARE then strike(p, m.rate_limited, m.wait_ms) end
  save_bucket(m.route, p)
  if SHARDS == 1 or p.cooling == cooled_until then return end
  for target = 0, SHARDS - 1 do
    tell(target, 'cool_down', {route = m.route, cooling_ms = p.cooling - now, held_ms = math.max(p.held - now, 0)})
  end
end)

handles('allowance', function(m)
  local p = load_bucket(m.route)
  local unspent = math.max(m.remaining - m.per_minute * SPARE_SHARE, 0)
  local had_none = not p.ceiling
  p.ceiling = math.min(m.per_minute / 60 * SAFE_SHARE + unspent / SPEND_OVER_S, MAX_RATE)
  if had_none and p.cut_at == 0 then p.rate = math.max(p.rate, EASY_RATE) end
  p.rate = math.min(p.rate, p.ceiling)
  save_bucket(m.route, p)
end)

-- What admission uses. A route's pace is the bucket itself on one Redis, and otherwise this shard's share.
-- `ms_until_credit` says how long a start that `take_credit` has refused must wait.
load_pace, save_pace, take_credit, ms_until_credit = load_bucket, save_bucket, take_from_bucket, ms_until_bucket
if SHARDS > 1 then
  load_pace, save_pace, take_credit, ms_until_credit = load_share, save_share, take_from_share, ms_until_share
end

function note_overload(route, rate_limited, wait_ms)
  -- Work is spread evenly, so each other shard has about as many starts as this one has besides the refused one.
  local starts = SHARDS > 1 and math.max(load_share(route).unpaced - 1, 0) * SHARDS or 0
  tell(home_of_route(route), 'overload', {route = route, rate_limited = rate_limited, wait_ms = wait_ms, starts = starts})
end

function note_allowance(route, per_minute, remaining)
  tell(home_of_route(route), 'allowance', {route = route, per_minute = per_minute, remaining = remaining})
end

end
