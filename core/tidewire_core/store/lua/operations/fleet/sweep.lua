-- Act on everything whose time has come. Any number of processes may run this.
-- In: steady_until. Up to that time, the caller has had a full lease of unbroken contact with Redis.
--     Otherwise a missed renewal may be the fault of Redis or the network, so nothing is taken over.
-- Out: {ids with lapsed leases, now, the shards that it has letters for}.

local SWEEP = 200
local MISSED_DEADLINE = '{"type":"timeout_error","message":"No worker took this generation before its '
  .. 'deadline. Check that a worker serves its priority, or raise deadline."}'

-- A Redis that has just started may have lost renewals, however briefly it was away.
local function has_settled()
  return now - serving_since >= LEASE_MS
end

-- A page of the members whose time has come. The next one's time sets the next sweep.
local function due_now(key)
  local members, found = {}, call('ZRANGEBYSCORE', key, '-inf', now + 1000, 'WITHSCORES', 'LIMIT', 0, SWEEP + 1)
  for i = 1, #found, 2 do
    local wait_ms = found[i + 1] - now
    if wait_ms > 0 or #members == SWEEP then
      sweep_in(wait_ms)
      break
    end
    members[#members + 1] = found[i]
  end
  return members
end

local function meet_deadline(id)
  local g = load(id)
  if not is_live(g) or g.token then return end
  local reclaim_ms = ms_to_reclaim(g)
  if reclaim_ms then return call('ZADD', K.deadlines(), now + reclaim_ms, id) end
  if g.cancel then return cancel(g) end
  if g.phase == 'blocked' then
    set_deadline(g, g.deadline_ms)
    return unblock_next(g)
  end
  local lost_ms = time_paused(g.priority) - number(call('HGET', g.key, 'paused_ms'))
  if lost_ms > 0 and g.phase ~= 'paused' then return set_deadline(g, math.max(lost_ms, 1000)) end
  local error = call('HGET', g.key, 'error')
  finish_idle(g, 'failed', error and error ~= '' and error or MISSED_DEADLINE)
end

-- Results expire as often as they were made, and none is worth a sweep of its own.
local function expire_results()
  local expired, forgotten = due(K.expiry(), SWEEP), due(K.gone_until(), SWEEP)
  for _, entry in ipairs(expired) do
    local g = from_expiry_entry(entry)
    g.order = call('ZSCORE', K.index(g.tenant, g.status, 'all'), g.id)
    if g.order then mark_gone(g) end
    call('ZREM', K.expiry(), entry)
    unindex(g)
  end
  for _, id in ipairs(forgotten) do
    call('HDEL', K.gone(), id)
    call('ZREM', K.gone_until(), id)
  end
  if #expired == SWEEP or #forgotten == SWEEP then sweep_in(0) end
end

define('sweep', function(p)
  local function each_due(key, act)
    for _, member in ipairs(due_now(key)) do
      call('ZREM', key, member)
      act(member)
    end
  end

  each_due(K.delayed(), function(id)
    local g = load(id)
    if g and g.phase == 'delayed' then enqueue(g, true) end
  end)
  for _, priority in ipairs({'interactive', 'background'}) do
    each_due(K.offered(priority), function(id)
      local g = load(id)
      if g and g.phase == 'offered' then enqueue(g, true) else drop_hold(id) end
    end)
  end
  each_due(K.grants(), function(id)
    local g = load(id)
    if g then withdraw_request(g, false) end
  end)
  each_due(K.deadlines(), meet_deadline)
  expire_results()
  expire_trees()

  local lapsed = {}
  local overdue = due(K.leases(), 1)[1] or due(K.unwatched(), 1)[1]
  if overdue then sweep_in(250) end
  if now <= p.steady_until and (not overdue or has_settled()) then
    each_due(K.unwatched(), function(id)
      local g = load(id)
      if g then cancel(g) end
    end)
    for _, name in ipairs(call('ZRANGEBYSCORE', K.workers(), '-inf', now - 60000, 'LIMIT', 0, SWEEP)) do
      forget_worker(name)
    end
    lapsed = due_now(K.leases())
  end
  admit()
  return {lapsed, now, call('SMEMBERS', K.outboxes())}
end)
