-- Store a new generation, and admit it if there is room.
-- In: id, digest (of the body, with an idempotency key), parent (id, order, tree and expires_ms of the
--     generation to follow), latest (follow the conversation's newest instead, if that is newer), fields
--     (names), memory_share, has_tickets, database (the caller has one), lookup (what it found for the
--     key outside this shard: as_of, and any id, digest and status).
--     Then the plan, the options, each field's value, and each of the first frames.
--     The prompt is already under its upload key, since Lua would copy it several times over.
-- Out: {'created', order, tree, the id followed, ids that it cancelled which have yet to end}, {'repeat', id},
--      {'look up', as_of} if the key may be in the database,
--      or why not: {'mismatch', id}, {'full'}, {'busy', id}, {'crowded'}, {'unkept', id}, {'unfinished', id},
--      {'expired'}, or whatever `account_refusal` says.

-- `ahead` are the live generations of its conversation.
local function limit_refusal(g, ahead, p)
  local has_room = memory_share(p.memory_share) < MEMORY_SHARES[g.priority]
  if not has_room or call('EXISTS', K.upload(g.id)) == 0 then return {'full'} end
  local replaced = g.on_busy == 'cancel_previous' and ahead or {}
  local refusal = account_refusal(g, replaced, p.has_tickets)
  if refusal then return refusal end
  if ahead[1] and not g.on_busy then return {'busy', ahead[1].id} end
  if #ahead - #replaced >= MOST_IN_LINE then return {'crowded'} end
end

local function parent_of(g, p)
  if not p.latest then return p.parent end
  local scope = 'conversation:' .. g.conversation
  local newest = merged(g.tenant, STATUSES, scope, 'ZREVRANGEBYSCORE', '+inf', '-inf', 1)[1]
  local is_newer = newest and (not p.parent or number(newest.order) > number(p.parent.order))
  return is_newer and load(newest.id) or p.parent
end

-- If all of the tree has left Redis, only the caller knows its expiry, from the database.
local function tree_has_expired(parent)
  if shard_of(parent.tree) ~= shard then return false end -- the caller has just read the parent
  local live, expires = unpack(call('HMGET', K.tree(parent.tree), 'live', 'expires'))
  return not live and number(expires or parent.expires_ms) <= now
end

local function parent_refusal(g, parent)
  if not parent.order then return {'expired'} end
  if not parent.tree then return {'unkept', parent.id} end
  if tree_has_expired(parent) then return {'expired'} end
  if shard_of(parent.id) ~= shard and not parent.expires_ms then return {'unfinished', parent.id} end
  local stored = load(parent.id)
  local will_wait_for_it = stored and g.conversation and stored.conversation == g.conversation
  if is_live(stored) and not will_wait_for_it then return {'unfinished', parent.id} end
end

-- Cancels the newest first, so that none is unblocked only to be cancelled. Returns those still running.
local function cancel_all(ahead)
  local running = {}
  for i = #ahead, 1, -1 do
    cancel(ahead[i])
    if is_live(ahead[i]) then running[#running + 1] = ahead[i].id end
  end
  return running
end

local function use_key(g, body_digest)
  call('SET', K.idempotency(g.tenant, g.idempotency), g.id .. ' ' .. body_digest)
  if SHARDS == 1 then return end
  tell(home_of_key(g.idempotency), 'key used', {tenant = g.tenant, digest = g.idempotency, id = g.id})
end

local function write_record(g, p, args)
  g.order = next_order()
  call('HSET', g.key, 'format', FORMAT, 'plan', args[2], 'options', args[3], 'order', g.order)
  for i, name in ipairs(p.fields) do call('HSET', g.key, name, args[3 + i]) end
  call('RENAME', K.upload(g.id), K.prompt(g.id))
  call('PERSIST', K.prompt(g.id))
  if g.idempotency then use_key(g, p.digest) end
  set_status(g, 'queued')
  for i = 4 + #p.fields, #args do write_frame(g, '0', args[i]) end
  reserve(g)
end

-- Whether the caller must look for its key in the database. A look holds good until something leaves Redis
-- that was created after it began: whatever else had the key was either there by then, or found here.
local function needs_lookup(g, p)
  local is_paired = call('HEXISTS', K.archive(), 'database') == 1
  if p.lookup then return is_paired and may_have_left(p.lookup.as_of + 1) end
  -- In a cluster the filter is at the key's home, and the caller sends a lookup if that showed it to be new.
  return (is_paired or p.database) and (SHARDS > 1 or key_may_be_archived(g.idempotency))
end

local function earlier_use(g, p)
  local id, digest = string.match(call('GET', K.idempotency(g.tenant, g.idempotency)) or '', '(%S+) (%S+)')
  local first = id and load(id)
  if not first then
    if needs_lookup(g, p) then return {'look up', latest_order()} end
    if not (p.lookup and p.lookup.id) then return nil end
    first, digest = p.lookup, p.lookup.digest
  end
  if digest ~= p.digest then return {'mismatch', first.id} end
  -- A call to /v1/messages that gave no answer doesn't use up its key, since SDKs repeat it to get one.
  local gave_no_answer = first.cancel or first.status == 'failed' or first.status == 'cancelled'
  if not (g.passthrough and gave_no_answer) then return {'repeat', first.id} end
end

local function create(p, args)
  local g = from_plan(p.id, args[2])
  g.phase = 'new'
  if call('EXISTS', g.key) == 1 then return {'repeat', g.id} end
  local earlier = g.idempotency and earlier_use(g, p)
  if earlier then return earlier end
  local ahead = g.conversation and live_in_conversation(g, MOST_IN_LINE + 1) or {}
  local parent = parent_of(g, p)
  local refusal = limit_refusal(g, ahead, p) or parent and parent_refusal(g, parent)
  if refusal then return refusal end

  local cancelling = {}
  if g.on_busy == 'cancel_previous' then
    cancelling = cancel_all(ahead)
    ahead = cancelling
  end
  write_record(g, p, args)
  if g.keep_request then join_tree(g, parent) end
  if g.conversation then publish(K.conversation(g.tenant, g.conversation), g.id) end
  if ahead[1] then
    block(g)
  else
    start_clocks(g)
    if not offer_at_once(g) then
      enqueue(g)
      admit()
    end
  end
  return {'created', g.order, g.tree or '', g.follows or '', cancelling}
end

define('create', function(p, args)
  local result = create(p, args)
  if result[1] ~= 'created' then call('UNLINK', K.upload(p.id)) end
  return result
end)
