-- Act on everything whose time has come. Any number of processes may run this.
-- In: steady_until. Up to that time, the caller has had a full lease of unbroken contact with Redis.
--     Without that, silence proves nothing about a worker or a viewer.
-- Out: {ids with lapsed leases, now}.

local SWEEP = 200
local MISSED_DEADLINE = '{"type":"timeout_error","message":"No worker took this generation before its '
  .. 'deadline. Check that a worker serves its priority, or raise deadline."}'

-- A Redis that has just started may have lost renewals, however briefly it was away.
local function has_settled()
  return number(string.match(call('INFO', 'server'), 'uptime_in_seconds:(%d+)')) * 1000 >= LEASE_MS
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
      drop_hold(id)
      if g and g.phase == 'offered' then enqueue(g, true) end
    end)
  end
  each_due(K.deadlines(), function(id)
    local g = load(id)
    if g and g.phase and not g.token then
      local error = call('HGET', g.key, 'error')
      finish_idle(g, 'failed', error and error ~= '' and error or MISSED_DEADLINE)
    end
  end)
  -- Results expire as often as they were made, and none is worth a sweep of its own.
  local expired = due(K.expiry(), SWEEP)
  for _, entry in ipairs(expired) do
    call('ZREM', K.expiry(), entry)
    unindex(from_expiry_entry(entry))
  end
  if #expired == SWEEP then sweep_in(0) end

  local lapsed = {}
  local overdue = due(K.leases(), 1)[1] or due(K.unwatched(), 1)[1]
  if overdue then sweep_in(250) end
  if now <= p.steady_until and (not overdue or has_settled()) then
    each_due(K.unwatched(), function(id)
      local g = load(id)
      if g then cancel(g) end
    end)
    for _, name in ipairs(call('ZRANGEBYSCORE', K.workers(), '-inf', now - 60000)) do forget_worker(name) end
    lapsed = due_now(K.leases())
  end
  admit()
  return {lapsed, now}
end)
