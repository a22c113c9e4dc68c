-- A conversation runs one generation at a time, in order. A tree keeps generations that follow one another.
--
-- A tree expires as a whole, when its last member would, and never while one is live. So following a
-- generation keeps all that came before it, at the cost of one counter.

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

-- `parent` is nil for a root.
local function join_tree(g, parent)
  g.tree, g.follows = parent and parent.tree or g.id, parent and parent.id
  call('HSET', g.key, 'tree', g.tree)
  if parent then
    call('HSET', g.key, 'follows', parent.id)
    extend_tree(g.tree, parent.expires_ms or 0) -- the rest of the tree may be in the database
  end
  call('ZADD', K.links(g.tree), g.order, link_of(g))
  count(K.tree(g.tree), 'live', 1)
  call('ZREM', K.trees(), g.tree)
end

local function end_in_tree(g, expires)
  extend_tree(g.tree, expires)
  count(K.tree(g.tree), 'live', -1)
  local live, latest = unpack(call('HMGET', K.tree(g.tree), 'live', 'expires'))
  if not live then call('ZADD', K.trees(), latest, g.tree) end
end
