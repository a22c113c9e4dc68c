-- A conversation runs one generation at a time, in order. A tree keeps generations that follow one another.
--
-- A tree expires as a whole, when its last member would, and never while one is live. So following a
-- generation keeps all that came before it, at the cost of one counter.
--
-- The hash K.tree is in the root's shard. It has `live`, `expires`, and a field for each shard that holds
-- members. A member's link is in the member's own shard.

-- The oldest live generations of g's conversation. An entry whose record was evicted is dropped.
local function live_in_conversation(g, most)
  local scope, live = 'conversation:' .. g.conversation, {}
  for _, row in ipairs(merged(g.tenant, LIVE_STATUSES, scope, 'ZRANGEBYSCORE', '-inf', '+inf', most)) do
    local found = load(row.id)
    if found then live[#live + 1] = found else call('ZREM', K.index(g.tenant, row.status, scope), row.id) end
  end
  return live
end

local function unblock_next(g)
  local oldest = live_in_conversation(g, 1)[1]
  if oldest and oldest.phase == 'blocked' then
    enqueue(oldest)
    start_clocks(oldest)
  end
end

local function extend_tree(root, expires)
  if expires > number(call('HGET', K.tree(root), 'expires')) then
    call('HSET', K.tree(root), 'expires', string.format('%d', expires))
  end
end

local function link_of(g)
  return g.id .. ' ' .. (g.follows or '')
end

-- The shards that hold members of a tree. Only the root's shard knows them.
local function shards_of_tree(root)
  local found = {}
  for _, field in ipairs(call('HKEYS', K.tree(root))) do found[#found + 1] = tonumber(field) end
  return found
end

handles('tree joined', function(m)
  call('HSET', K.tree(m.root), m.shard, 1)
  extend_tree(m.root, m.expires) -- the rest of the tree may be in the database
  count(K.tree(m.root), 'live', 1)
  call('ZREM', K.trees(), m.root)
end)

handles('tree member ended', function(m)
  extend_tree(m.root, m.expires)
  count(K.tree(m.root), 'live', -1)
  local live, latest = unpack(call('HMGET', K.tree(m.root), 'live', 'expires'))
  if not live then call('ZADD', K.trees(), latest, m.root) end
end)

handles('tree left', function(m)
  call('HDEL', K.tree(m.root), m.shard)
  if shards_of_tree(m.root)[1] then return end
  call('DEL', K.tree(m.root))
  call('ZREM', K.trees(), m.root)
end)

handles('tree expired', function(m)
  call('ZADD', K.trees(), now, m.root)
end)

-- `parent` is nil for a root.
local function join_tree(g, parent)
  g.tree, g.follows = parent and parent.tree or g.id, parent and parent.id
  call('HSET', g.key, 'tree', g.tree)
  if parent then call('HSET', g.key, 'follows', parent.id) end
  call('ZADD', K.links(g.tree), g.order, link_of(g))
  tell(shard_of(g.tree), 'tree joined', {root = g.tree, shard = shard, expires = parent and parent.expires_ms or 0})
end

local function end_in_tree(g, expires)
  tell(shard_of(g.tree), 'tree member ended', {root = g.tree, expires = expires})
end

-- For a link that the database now holds.
local function leave_tree(root, link)
  if call('ZREM', K.links(root), link) == 1 and call('EXISTS', K.links(root)) == 0 then
    tell(shard_of(root), 'tree left', {root = root, shard = shard})
  end
end
