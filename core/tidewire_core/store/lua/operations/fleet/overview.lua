-- What the fleet is doing, for metrics and `tidewire status`. `overview.py` names the parts.

local LANES_AT_EACH_LEVEL = 3

-- The order of the oldest generation in the few lanes that have gone longest without a turn.
local function oldest_waiting(key, depth)
  if depth == 4 then
    local order = tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or micros
    return order < 0 and order + AHEAD_OF_ALL or order
  end
  local oldest = micros
  for _, member in ipairs(call('ZRANGE', key, 0, LANES_AT_EACH_LEVEL - 1)) do
    oldest = math.min(oldest, oldest_waiting(key .. '\n' .. member, depth + 1))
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

-- Every process that serves metrics calls this each second, so its cost must stay fixed.
define('overview', function()
  local ages = {}
  for i, priority in ipairs({'interactive', 'background'}) do
    ages[i] = (micros - oldest_waiting(K.lane(priority), 1)) / 1000
  end
  ages[3] = 0
  for _, kind in ipairs(call('SRANDMEMBER', K.batch_kinds(), 16)) do
    local order = call('ZRANGE', K.batchable(kind), 0, 0, 'WITHSCORES')[2]
    ages[3] = math.max(ages[3], (micros - (order or micros)) / 1000)
  end
  local depths = call('HMGET', K.depths(), 'interactive', 'background', 'batch')
  local workers = call('ZCOUNT', K.workers(), now - LIVE_MS, '+inf')
  local counts = {workers, call('ZCARD', K.delayed()), call('ZCARD', K.batches()), call('ZCARD', K.webhooks())}
  return {depths, ages, counts, archive_backlog()}
end)

-- This reads every worker and server, so only the commands use it.
define('roll_call', function()
  local workers, viewers = {}, 0
  for _, name in ipairs(call('ZRANGEBYSCORE', K.workers(), now - LIVE_MS, '+inf')) do
    workers[#workers + 1] = {name, call('HMGET', K.worker(name), 'slots', 'interactive', 'background')}
  end
  for _, name in ipairs(call('ZRANGEBYSCORE', K.servers(), now, '+inf')) do
    viewers = viewers + number(call('GET', K.viewers(name)))
  end
  return {workers, viewers, call('LRANGE', K.failures(), 0, -1)}
end)

-- A server's count of viewers. In: name, viewers.
define('report_viewers', function(p)
  call('SET', K.viewers(p.name), p.viewers, 'PX', 10000)
  call('ZREMRANGEBYSCORE', K.servers(), '-inf', now)
  call('ZADD', K.servers(), now + 10000, p.name)
  call('PEXPIRE', K.servers(), 10000)
end)
