-- What other operations need to know about the database. `operations/duties/archiving.lua` does the moving.
--
-- The hash K.archive() exists only where there is a database. Its fields are:
--   database              the identity of the one database that goes with this Redis
--   holder, lease_until   the process that is archiving
--   batch                 the number of the latest batch, which is also the revision of its rows
--   released              no generation with a later order than this has left Redis
--   expiry_at, trees_at   how far the search for records that were never queued has come
--   revocations           the database has all those up to this cutoff; unset until its own are here
--   keys_after, keys_due  how far the filter of keys has been rebuilt, and when that should go on
--   keys_added            how many keys have been added to it
--   keys_ready            set once the filter has every key that the database has

local function has_database()
  return call('EXISTS', K.archive()) == 1
end

-- An entry is an id, or for a deleted member of a tree, its link and then its root.
local function queue_for_archive(entry)
  call('ZADD', K.unarchived(), 'NX', now, entry)
  call('ZREM', K.archived(), entry)
end

handles('queue links', function(m)
  for _, link in ipairs(call('ZRANGE', K.links(m.root), 0, -1)) do
    local g = load(string.match(link, '%S+'))
    if not g then
      queue_for_archive(link .. ' ' .. m.root)
    elseif not is_live(g) then
      queue_for_archive(g.id)
    end
  end
end)

-- Queues all that a tree held before there was a database. It does so once for each database.
local function adopt_tree(root)
  local database, holders = call('HGET', K.archive(), 'database'), shards_of_tree(root)
  if not (database and holders[1]) or call('HGET', K.tree(root), 'database') == database then return false end
  call('HSET', K.tree(root), 'database', database)
  for _, holder in ipairs(holders) do tell(holder, 'queue links', {root = root}) end
  return true
end

handles('adopt tree', function(m)
  adopt_tree(m.root)
end)

-- Called whenever an ended record is finished or altered.
local function changed(g)
  if not has_database() then return end
  queue_for_archive(g.id)
  if g.tree then tell(shard_of(g.tree), 'adopt tree', {root = g.tree}) end
end

-- Called when a record has been erased. Its link is all that is left to move.
local function note_deleted(g)
  call('ZREM', K.archived(), g.id)
  if g.tree and has_database() then queue_for_archive(link_of(g) .. ' ' .. g.tree) end
end

-- Sets a field of an ended generation's record, whether that is still here or only in the database.
local function amend(id, field, value)
  local g = load(id)
  if g then
    call('HSET', g.key, field, value)
    if not is_live(g) then changed(g) end
  elseif has_database() then
    call('HSET', K.amendments(), id .. ' ' .. field, value)
  end
end

-- Whether a generation with this order, or a later one, may have left Redis. A Redis that has no record
-- of a database may have been wiped, so it can't say no.
local function may_have_left(order)
  return number(order) <= (tonumber(call('HGET', K.archive(), 'released')) or math.huge)
end

-- The database's idempotency keys are in a Bloom filter of a fixed size. It shows nearly every new key to
-- be new, so a create seldom asks the database, and works while that is away. A key's bits all lie in one
-- block, and blocks are in the order of the digests, so the filter can be rebuilt a stretch at a time.
local KEY_BLOCK_BYTES, KEY_BITS = 64, 5

local function key_blocks()
  return call('STRLEN', K.archived_keys()) / KEY_BLOCK_BYTES
end

-- Each shard is home to an equal range of the digests. This is the shard, and how far into its range.
local function home_of_key(digest)
  return math.modf(tonumber(string.sub(digest, 1, 8), 16) * SHARDS / 2 ^ 32)
end

local function block_of_key(digest, blocks)
  local _, fraction = home_of_key(digest)
  return math.floor(fraction * blocks)
end

local function bits_of_key(digest, blocks)
  local block_bits, bits = KEY_BLOCK_BYTES * 8, {}
  local first = block_of_key(digest, blocks) * block_bits
  for i = 1, KEY_BITS do
    bits[i] = first + tonumber(string.sub(digest, 6 + 3 * i, 8 + 3 * i), 16) % block_bits
  end
  return bits
end

local function key_may_be_archived(digest)
  local blocks = key_blocks()
  if blocks == 0 or call('HEXISTS', K.archive(), 'keys_ready') == 0 then return true end
  for _, bit in ipairs(bits_of_key(digest, blocks)) do
    if call('GETBIT', K.archived_keys(), bit) == 0 then return false end
  end
  return true
end

local function add_key(digest, blocks)
  local command = {}
  for _, bit in ipairs(bits_of_key(digest, blocks)) do
    for _, word in ipairs({'SET', 'u1', bit, 1}) do command[#command + 1] = word end
  end
  call('BITFIELD', K.archived_keys(), unpack(command))
end

handles('key archived', function(m)
  local blocks = key_blocks()
  if blocks == 0 then return end
  add_key(m.digest, blocks)
  call('HINCRBY', K.archive(), 'keys_added', 1)
end)
