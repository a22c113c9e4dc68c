-- Messages between shards. A call can write only its own shard, so it leaves word for another in an
-- outbox, which the sweep carries over. Each message is handled once, and in order. With one Redis
-- there is one shard, so every message is handled at once, inside the call that sends it.

local HANDLERS = {}

-- `handler` gets the message's values, which have been through JSON: pass large numbers as strings.
local function handles(name, handler)
  HANDLERS[name] = handler
end

-- The shard that keeps what belongs to a name, such as an account. Python's `home_of` agrees.
local function home_of(name)
  if SHARDS == 1 then return 0 end
  return tonumber(string.sub(redis.sha1hex(name), 1, 6), 16) % SHARDS
end

local function shard_of(id)
  return (string.find(ID_ALPHABET, string.sub(id, 5, 5), 1, true) - 1) % SHARDS
end

local function tell(target, name, values)
  if target == shard then return HANDLERS[name](values) end
  local serial = next_order()
  call('ZADD', K.outbox(target), serial, serial .. ' ' .. cjson.encode({name, values}))
  if call('SADD', K.outboxes(), target) == 1 then sweep_in(0) end
end
