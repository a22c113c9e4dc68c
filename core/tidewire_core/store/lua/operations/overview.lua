-- What the fleet is doing, for metrics and `tidewire status`. `overview.py` names the parts.

-- Looks at the heads of a priority's lanes, up to a fixed number of them.
local function oldest_waiting(key, depth, budget)
  if depth == 4 then
    budget.left = budget.left - 1
    local order = tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or micros
    return order < 0 and order + AHEAD_OF_ALL or order
  end
  local oldest = micros
  for _, member in ipairs(call('ZRANGE', key, 0, 99)) do
    if budget.left > 0 then oldest = math.min(oldest, oldest_waiting(key .. '\n' .. member, depth + 1, budget)) end
  end
  return oldest
end

-- How many results the database lacks, and for how many ms it has lacked the oldest.
local function archive_backlog()
  if not has_database() then return {0, 0} end
  local queued, since = 0, now
  for _, key in ipairs({K.unarchived(), K.moving()}) do
    queued = queued + call('ZCARD', key)
    since = math.min(since, tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or now)
  end
  -- Results from before there was a database are queued only a few at a time.
  return {math.max(queued, call('ZCARD', K.expiry()) - call('ZCARD', K.archived())), now - since}
end

define('overview', function()
  local workers, ages = {}, {}
  for _, name in ipairs(call('ZRANGEBYSCORE', K.workers(), now - LIVE_MS, '+inf')) do
    workers[#workers + 1] = {name, call('HGETALL', K.worker(name))}
  end
  for i, priority in ipairs({'interactive', 'background'}) do
    ages[i] = (micros - oldest_waiting(K.lane(priority), 1, {left = 500})) / 1000
  end
  ages[3] = 0
  for _, kind in ipairs(call('SRANDMEMBER', K.batch_kinds(), 100)) do
    local order = call('ZRANGE', K.batchable(kind), 0, 0, 'WITHSCORES')[2]
    ages[3] = math.max(ages[3], (micros - (order or micros)) / 1000)
  end
  local viewers = 0
  for _, name in ipairs(call('ZRANGEBYSCORE', K.servers(), now, '+inf')) do
    viewers = viewers + number(call('GET', K.viewers(name)))
  end
  local depths = call('HMGET', K.depths(), 'interactive', 'background', 'batch')
  local counts = {call('ZCARD', K.delayed()), call('ZCARD', K.batches()), call('ZCARD', K.webhooks()), viewers}
  return {workers, depths, ages, counts, call('LRANGE', K.failures(), 0, -1), archive_backlog()}
end)

-- A server's count of viewers. In: name, viewers.
define('report_viewers', function(p)
  call('SET', K.viewers(p.name), p.viewers, 'PX', 10000)
  call('ZREMRANGEBYSCORE', K.servers(), '-inf', now)
  call('ZADD', K.servers(), now + 10000, p.name)
  call('PEXPIRE', K.servers(), 10000)
end)
