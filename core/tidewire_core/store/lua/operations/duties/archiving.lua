-- Moving ended generations to the database. `../archive.lua` lists the fields of K.archive().
--
-- An id goes from `unarchived` to `moving`, then to `archived` once the database has committed it, and
-- then out of Redis. A change to its record puts it back in `unarchived`. A batch stays in `moving`, with
-- its number, until it is confirmed, so an archiver that dies or wakes up late only repeats another's
-- work. The lease merely saves them the trouble.

local BATCH, BATCH_BYTES = 200, 4 * 1024 * 1024

-- Identity ----------------------------------------------------------------------------------------------

local function create_key_filter(bytes)
  call('SETRANGE', K.archived_keys(), math.floor(bytes / KEY_BLOCK_BYTES) * KEY_BLOCK_BYTES - 1, '\0')
  call('HDEL', K.archive(), 'keys_ready', 'keys_after', 'keys_due')
  call('HSET', K.archive(), 'keys_added', latest_order()) -- any value that it hasn't had before
end

-- Pair this shard with a database, unless it has one. In: database, filter_bytes.
-- Out: the identity of the one it has.
define('bind_database', function(p)
  if call('HSETNX', K.archive(), 'database', p.database) == 1 then
    call('PERSIST', K.archive())
    call('HSET', K.archive(), 'released', latest_order(), 'batch', latest_order())
    call('DEL', K.archived(), K.archived_keys()) -- if these exist, they describe an earlier database
  end
  if key_blocks() == 0 then create_key_filter(p.filter_bytes) end
  return call('HGET', K.archive(), 'database')
end)

-- The lease ---------------------------------------------------------------------------------------------

local function scan_on(key, field)
  local page = call('ZSCAN', key, call('HGET', K.archive(), field) or 0, 'COUNT', BATCH)
  call('HSET', K.archive(), field, page[1])
  return page[2]
end

-- Queues some of what ended before there was a database, or under a version that knew of none.
local function find_unqueued()
  local found, entries, roots = false, scan_on(K.expiry(), 'expiry_at'), scan_on(K.trees(), 'trees_at')
  for i = 1, #entries, 2 do
    local id = string.match(entries[i], '[^\n]+')
    local known = call('ZSCORE', K.archived(), id) or call('ZSCORE', K.moving(), id)
    if not known and call('EXISTS', K.record(id)) == 1 then
      found = call('ZADD', K.unarchived(), 'NX', now, id) == 1 or found
    end
  end
  for i = 1, #roots, 2 do found = adopt_tree(roots[i]) or found end
  return found
end

-- Take or renew the lease; a lease_ms of 0 gives it up. In: holder, lease_ms.
-- Out: 0 if another has it, else {whether it found records that had never been queued; now; the cutoff up
--      to which revocations have been copied}.
define('lease_archiving', function(p)
  local holder, lease_until, database = unpack(call('HMGET', K.archive(), 'holder', 'lease_until', 'database'))
  -- A lease that ends too far ahead was taken before Redis's clock stepped back.
  local left_ms = number(lease_until) - now
  if holder ~= p.holder and left_ms > 0 and left_ms <= LEASE_MS then return end
  call('HSET', K.archive(), 'holder', p.holder, 'lease_until', now + p.lease_ms)
  -- A database that never answered leaves no trace once its processes have gone.
  if not database then call('PEXPIRE', K.archive(), 60000) end
  -- New results mustn't wait behind all the old ones, so those are queued only as there is room.
  local found = call('ZCARD', K.unarchived()) < BATCH and find_unqueued()
  return {found and 1 or 0, now, call('HGET', K.archive(), 'revocations')}
end)

-- In: holder, cutoff. A holder that has lost the lease may have been working on a Redis since wiped.
define('note_revocations_copied', function(p)
  if call('HGET', K.archive(), 'holder') == p.holder then call('HSET', K.archive(), 'revocations', p.cutoff) end
end)

-- Batches -----------------------------------------------------------------------------------------------

-- Outside the root's shard this is 0, and the database goes by the members' own expiries.
local function tree_expiry(root)
  return root and number(call('HGET', K.tree(root), 'expires')) or 0
end

-- Adds an entry of the queue to the reply, and returns its size. One that has vanished adds nothing.
local function add_entry(entry, records, links)
  local id, follows, root = string.match(entry, '^(%S+) (%S*) (%S+)$')
  if id then
    local order = call('ZSCORE', K.links(root), id .. ' ' .. follows)
    if order then links[#links + 1] = {id, order, root, follows, tree_expiry(root)} end
    return 0
  end
  local g = load(entry)
  if not g or is_live(g) then return 0 end
  local fields, prompt_bytes = call('HGETALL', g.key), call('STRLEN', K.prompt(g.id))
  local key = own_idempotency_key(g)
  local digest = key and string.match(call('GET', key), ' (%S+)') or ''
  records[#records + 1] = {g.id, fields, prompt_bytes, digest, tree_expiry(g.tree)}
  local size = prompt_bytes
  for i = 2, #fields, 2 do size = size + #fields[i] end
  return size
end

local function start_batch(records, links)
  local queued, size = call('ZRANGE', K.unarchived(), 0, BATCH - 1, 'WITHSCORES'), 0
  if #queued == 0 then return end
  for i = 1, #queued, 2 do
    if size >= BATCH_BYTES then break end
    call('ZADD', K.moving(), queued[i + 1], queued[i])
    call('ZREM', K.unarchived(), queued[i])
    size = size + add_entry(queued[i], records, links)
  end
  local batch = math.max(micros, number(call('HGET', K.archive(), 'batch')) + 1)
  call('HSET', K.archive(), 'batch', string.format('%d', batch))
end

-- The batch that has yet to be confirmed, or else a new one. In: database.
-- Out: 0 if this Redis isn't paired with that database. Else {its number; each record as {id, fields,
--      prompt's size, body digest, tree's expiry}; each deleted turn as {id, order, root, parent, tree's
--      expiry}; some amendments and their values; a revision for those; whether more is waiting; how many
--      entries the batch has}.
define('take_batch_to_archive', function(p)
  if call('HGET', K.archive(), 'database') ~= p.database or key_blocks() == 0 then return end
  local records, links, unconfirmed = {}, {}, call('ZRANGE', K.moving(), 0, -1)
  for _, entry in ipairs(unconfirmed) do add_entry(entry, records, links) end
  if #unconfirmed == 0 then start_batch(records, links) end
  local batch = call('HGET', K.archive(), 'batch')
  local amendments = call('HRANDFIELD', K.amendments(), BATCH, 'WITHVALUES')
  local revision = string.format('%d', math.max(micros, batch + 1))
  local more = call('EXISTS', K.unarchived()) == 1 or #amendments == 2 * BATCH
  return {batch, records, links, amendments, revision, more and 1 or 0, call('ZCARD', K.moving())}
end)

-- A record stays while its log does, and while its worker might write it again.
local function stay_ms(g, keep_ended_ms)
  return math.max(g.log_ms, keep_ended_ms)
end

local function leaves_at(g, keep_ended_ms)
  return call('HGET', g.key, 'ended') + stay_ms(g, keep_ended_ms)
end

local function confirm_record(g, keep_ended_ms)
  -- From here on the database counts it in its group. It stays in the other indexes, so that an erasure
  -- finds it here even after the database has dropped it.
  if g.group then call('ZREM', K.index(g.tenant, g.status, 'group:' .. g.group), g.id) end
  if g.idempotency then tell(home_of_key(g.idempotency), 'key archived', {digest = g.idempotency}) end
  if not call('ZSCORE', K.unarchived(), g.id) then
    call('ZADD', K.archived(), leaves_at(g, keep_ended_ms), g.id)
  end
end

-- The database has committed a batch. In: batch, keep_ended_ms, deleted (ids that it refused, since they
-- were deleted); then each amendment and its value.
define('confirm_archived', function(p, args)
  for i = 2, #args, 2 do
    if call('HGET', K.amendments(), args[i]) == args[i + 1] then call('HDEL', K.amendments(), args[i]) end
  end
  if call('HGET', K.archive(), 'batch') ~= p.batch then return end
  for _, id in ipairs(p.deleted) do
    local g = load(id)
    if g and not is_live(g) then
      forget(g)
      note_deleted(g)
    end
  end
  for _, entry in ipairs(call('ZRANGE', K.moving(), 0, -1)) do
    local link, root = string.match(entry, '^(%S+ %S*) (%S+)$')
    local g = not link and load(entry)
    if link then leave_tree(root, link) end
    if g and not is_live(g) then confirm_record(g, p.keep_ended_ms) end
  end
  call('DEL', K.moving())
end)

-- Leaving -----------------------------------------------------------------------------------------------

-- A conversation leaves oldest first. So if Redis holds any of it, it holds all that came later.
local function first_to_leave(g)
  while g.conversation do
    local scope = 'conversation:' .. g.conversation
    local row = merged(g.tenant, STATUSES, scope, 'ZRANGEBYSCORE', '-inf', '(' .. g.order, 1)[1]
    if not row then break end
    local older = load(row.id)
    if older then return older end
    call('ZREM', K.index(g.tenant, row.status, scope), row.id)
  end
  return g
end

local function let_go(g)
  forget(g)
  call('ZREM', K.archived(), g.id)
  if g.tree then leave_tree(g.tree, link_of(g)) end
  if not may_have_left(g.order) then call('HSET', K.archive(), 'released', g.order) end
end

-- Remove records that the database holds: those whose time has come, or any if Redis is short of room.
-- In: hurry_share (of maxmemory), memory_share, keep_ended_ms. Out: 1 if more may be ready to go.
define('release_archived', function(p)
  if call('HEXISTS', K.archive(), 'database') == 0 or call('EXISTS', K.archived()) == 0 then return end
  local hurry = memory_share(p.memory_share) >= p.hurry_share
  local ids = call('ZRANGEBYSCORE', K.archived(), '-inf', hurry and '+inf' or now, 'LIMIT', 0, BATCH)
  local left = BATCH
  for _, id in ipairs(ids) do
    local g = load(id)
    if not g then call('ZREM', K.archived(), id) end
    while g do
      if left == 0 then return 1 end
      local first = first_to_leave(g)
      if not call('ZSCORE', K.archived(), first.id) or not (hurry or leaves_at(first, p.keep_ended_ms) <= now) then
        call('ZADD', K.archived(), now + stay_ms(g, p.keep_ended_ms), id)
        break
      end
      let_go(first)
      left = left - 1
      if first == g then break end
    end
  end
  return #ids == BATCH and (left < BATCH or not hurry) and 1 or 0
end)

-- Generations have expired in the database. In: the id and the place of each, as JSON.
define('note_expired', function(_, args)
  for i = 2, #args do mark_gone(cjson.decode(args[i])) end
end)

-- The filter of keys ------------------------------------------------------------------------------------

-- Out: 0, or if a stretch of the filter is due: {the digest to go on from; how many keys have been
-- added; whether the filter is ready}.
define('key_filter_due', function()
  local after, due_at, added, ready =
    unpack(call('HMGET', K.archive(), 'keys_after', 'keys_due', 'keys_added', 'keys_ready'))
  if not added or number(due_at) > now then return end
  return {after or '', added, ready and 1 or 0}
end)

-- Rebuild a stretch from the database's keys, which clears the bits of those that have expired.
-- In: after, added (both from `key_filter_due`), last (there are no more); then the digests, in order.
define('rebuild_key_filter', function(p, args)
  local after, added, ready = unpack(call('HMGET', K.archive(), 'keys_after', 'keys_added', 'keys_ready'))
  local blocks = key_blocks()
  -- A key that was added since then may be one that the caller didn't see.
  if (after or '') ~= p.after or added ~= p.added or blocks == 0 then return end
  -- The block at each end of the stretch also holds keys from beyond it, so it isn't cleared.
  local from = after and block_of_key(after, blocks) + 1 or 0
  local to = p.last and blocks or block_of_key(args[#args], blocks)
  if ready and to > from then
    call('SETRANGE', K.archived_keys(), from * KEY_BLOCK_BYTES, string.rep('\0', (to - from) * KEY_BLOCK_BYTES))
  end
  for i = 2, #args do add_key(args[i], blocks) end
  if p.last then
    call('HDEL', K.archive(), 'keys_after')
    call('HSET', K.archive(), 'keys_ready', 1, 'keys_due', now + DAY_MS)
  else
    call('HSET', K.archive(), 'keys_after', args[#args])
  end
end)
