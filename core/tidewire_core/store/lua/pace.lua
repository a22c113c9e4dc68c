-- One cool-down for the whole fleet, for each route (a credential and a model).
--
-- A token bucket whose rate moves like TCP's window: it grows quickly up to a threshold, slowly past
-- it, and is cut when refusals cluster. Background work always draws on it, so a backlog starts
-- gently. Interactive work draws on it, first, only while the route is cooling.
--
-- A 429 is about our own rate, so a few close together are enough for a cut. A 529 is about everyone's,
-- and slowing down won't stop a trickle of them, so they count only when they are a large share.

local FIRST_RATE, MIN_RATE, MAX_RATE = 20, 0.5, 5000 -- starts a second
local BURST_S = 0.25
local FIRST_CUT_RATE = 4 -- the least that the first cut leaves
local COOLING_MS = 3000
local FORGIVEN_MS = 30000 -- after this long without a refusal, the limit is sought afresh
local CUT_GAP_MS = 250 -- refusals this soon after a cut were already on their way
local STRIKES, STRIKE_GAP_STARTS, STRIKE_GAP_MS = 3, 25, 10000 -- what makes refusals a cluster
local OVERLOAD_SHARE = 0.4

local function new_pace()
  return {
    rate = FIRST_RATE, -- starts a second
    credit = FIRST_RATE * BURST_S, -- starts that may be made at once
    threshold = MAX_RATE, -- the rate past which growth is slow
    at = now, -- when these figures were brought up to date
    starts = 0, -- in about the last second
    refusals = 0, -- in about the last second
    cooling = 0, -- until when interactive work is paced too
    held = 0, -- until when nothing at all starts
    cut_at = 0, -- when the rate was last cut
    strikes = 0, -- refusals in the present cluster
    struck_at = 0, -- when the latest of them came
    clean = 0, -- starts since then
    run = 0, -- starts since the cluster began
  }
end

local function load_pace(route)
  local stored = call('GET', K.pace(unpack(route)))
  local p = stored and cjson.decode(stored) or new_pace()
  local seconds = math.max(now - p.at, 0) / 1000
  p.credit = math.min(p.credit + seconds * p.rate, math.max(p.rate * BURST_S, 1))
  local fading = math.exp(-seconds) -- so that these two count about the last second
  p.starts, p.refusals, p.at = p.starts * fading, p.refusals * fading, now
  return p
end

local function save_pace(route, p)
  call('SET', K.pace(unpack(route)), cjson.encode(p), 'PX', 60000 + math.max(p.held - now, 0))
end

local function is_cooling(p)
  return p.cooling > now
end

-- How long a start that `take_credit` has refused must wait.
local function ms_until_credit(p, urgent)
  local ms = math.max(p.held - now, (1 - p.credit) / p.rate * 1000)
  return urgent and math.min(ms, p.cooling - now) or ms
end

local function take_credit(p, urgent)
  if is_cooling(p) or not urgent then
    if p.held > now or p.credit < 1 then return false end
    p.credit = p.credit - 1
    local quickly = (p.rate < p.threshold or now - p.struck_at > FORGIVEN_MS) and not is_cooling(p)
    -- Only a rate that is in use has been shown to be safe.
    if p.rate < 2 * p.starts + FIRST_RATE then
      p.rate = math.min(p.rate + (quickly and math.min(1, p.rate / 20) or math.min(0.03, p.rate / 500)), MAX_RATE)
    end
  end
  p.starts, p.clean, p.run = p.starts + 1, p.clean + 1, p.run + 1
  return true
end

local function strike(p, wait_ms)
  if p.strikes == 0 or p.clean > STRIKE_GAP_STARTS or now - p.struck_at > STRIKE_GAP_MS then
    p.strikes, p.run = 0, 1
  end
  p.strikes, p.clean, p.struck_at = p.strikes + 1, 0, now
  if is_cooling(p) then p.cooling = math.max(p.cooling, now + COOLING_MS) end
  local limit_is_known = now - p.cut_at < FORGIVEN_MS -- so less proof is needed that it is met again
  if p.strikes < STRIKES - (limit_is_known and 1 or 0) or now - p.cut_at < CUT_GAP_MS then return end

  local share = math.min(p.strikes / p.run, 1)
  if not is_cooling(p) then
    p.rate = math.max(p.rate, p.starts - 2) -- interactive work may have run well above it
    p.threshold = p.rate / 2
  end
  p.rate = math.max(p.rate * math.max(0.5, 0.92 - share / 2), MIN_RATE)
  -- The first rate was only a guess, and halving it again and again would take a refusal for each step.
  if p.cut_at == 0 then p.rate = math.max(math.min(p.rate, p.starts - p.refusals), FIRST_CUT_RATE) end
  if share > 0.9 then
    p.held = now + math.min(wait_ms, 60000)
  else
    -- Some get through, so the limit is near, and retry-after concerns the refused ones alone.
    p.threshold = math.min(p.threshold, p.rate)
  end
  p.cooling, p.cut_at = math.max(p.held, now) + COOLING_MS, now
  p.credit, p.strikes = math.min(p.credit, 1), 0
end

local function note_overload(route, rate_limited, wait_ms)
  local p = load_pace(route)
  p.refusals = p.refusals + 1
  if rate_limited or p.refusals >= p.starts * OVERLOAD_SHARE then strike(p, wait_ms) end
  save_pace(route, p)
end
