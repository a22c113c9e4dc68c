-- An idempotency key is kept in the shard of its generation, where a true repeat of the request finds it.
-- In a cluster, a different request with the same key may go to another shard. So each create first pins
-- its key at the key's home. A pin is 'SHARD:OWNER' while the create is on its way, and then the id.
-- When several creates are on their way to one shard, none of them owns the pin, since another may yet succeed.

local PENDING_MS = 10000

-- In: tenant, digest, shard (where the create will go), owner, stale (a pin that turned out to lead nowhere).
-- Out: {'new' or 'maybe used', the latest order}; or {'elsewhere', the latest order, that shard, the pin}.
define('pin_key', function(p)
  local key = K.key_pin(p.tenant, p.digest)
  local pin = call('GET', key)
  local pending = tonumber(string.match(pin or '', '^(%d+):'))
  local holder, ours = pending or pin and shard_of(pin), p.shard .. ':' .. p.owner
  if pin and holder ~= p.shard and pin ~= p.stale then return {'elsewhere', latest_order(), holder, pin} end
  if holder ~= p.shard or pin == ours then
    call('SET', key, ours, 'PX', PENDING_MS)
  elseif pending then
    call('SET', key, p.shard .. ':', 'PX', PENDING_MS)
  end
  return {(pin or key_may_be_archived(p.digest)) and 'maybe used' or 'new', latest_order()}
end)

-- The create has stored nothing. In: tenant, digest, shard, owner.
define('unpin_key', function(p)
  local key = K.key_pin(p.tenant, p.digest)
  if call('GET', key) == p.shard .. ':' .. p.owner then call('DEL', key) end
end)

handles('key used', function(m)
  call('SET', K.key_pin(m.tenant, m.digest), m.id)
end)

handles('key expires', function(m)
  local key = K.key_pin(m.tenant, m.digest)
  if call('GET', key) == m.id then call('PEXPIREAT', key, m.at) end
end)
