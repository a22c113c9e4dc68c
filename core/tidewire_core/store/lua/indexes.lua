-- The indexes behind lists and counts: one sorted set for each tenant, status and scope.

local SCOPES = {'conversation', 'group', 'customer'}
local GONE_MS = 15 * 60000

-- No generation so far has a later order than this, even if Redis's clock has stepped back.
local function latest_order()
  return string.format('%d', math.max(micros, number(call('GET', K.clock()))))
end

local function index_keys(g, status)
  local keys = {K.index(g.tenant, status, 'all')}
  for _, scope in ipairs(SCOPES) do
    if g[scope] then keys[#keys + 1] = K.index(g.tenant, status, scope .. ':' .. g[scope]) end
  end
  return keys
end

local function unindex(g)
  for _, key in ipairs(index_keys(g, g.status)) do call('ZREM', key, g.id) end
end

local function set_status(g, status)
  if g.status then unindex(g) end
  if g.account and (status == 'queued') ~= (g.status == 'queued') and home_of(g.account) ~= shard then
    tell(home_of(g.account), 'queued', {account = g.account, by = status == 'queued' and 1 or -1})
  end
  g.status = status
  call('HSET', g.key, 'status', status)
  for _, key in ipairs(index_keys(g, status)) do call('ZADD', key, g.order, g.id) end
end

-- Up to `most` rows of each status, merged in order. `command` is ZRANGEBYSCORE or ZREVRANGEBYSCORE.
local function merged(tenant, statuses, scope, command, from, to, most)
  local rows = {}
  for _, status in ipairs(statuses) do
    local found = call(command, K.index(tenant, status, scope), from, to, 'WITHSCORES', 'LIMIT', 0, most)
    for i = 1, #found, 2 do rows[#rows + 1] = {id = found[i], order = found[i + 1], status = status} end
  end
  local sign = command == 'ZRANGEBYSCORE' and 1 or -1
  table.sort(rows, function(a, b) return sign * a.order < sign * b.order end)
  return rows
end

-- The member of the expiry set: all that `unindex` needs once the record itself has gone.
local function expiry_entry(g)
  return table.concat({g.id, g.tenant, g.status, g.conversation or '', g.group or '', g.customer or ''}, '\n')
end

local function from_expiry_entry(entry)
  local g, next_part = {}, string.gmatch(entry .. '\n', '([^\n]*)\n')
  for _, name in ipairs({'id', 'tenant', 'status', 'conversation', 'group', 'customer'}) do
    local part = next_part()
    g[name] = part ~= '' and part or nil
  end
  return g
end

-- Remembers for a while where a generation stood, so that a caller can still page on from it.
local function mark_gone(g)
  local place = {tenant = g.tenant, order = g.order, tree = g.tree or nil, follows = g.follows or nil}
  call('HSET', K.gone(), g.id, cjson.encode(place))
  call('ZADD', K.gone_until(), now + GONE_MS, g.id)
end
