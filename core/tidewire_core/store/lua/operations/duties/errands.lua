-- Errands: questions that the API has a worker put to upstream, since only workers hold keys.
-- An errand changes nothing at upstream, so one that may have been lost is simply queued again.

local KEEP_MS = 60000
local PICK_UP_MS = 2000

local function queue(id)
  call('LREM', K.errands(), 0, id)
  call('RPUSH', K.errands(), id)
  call('PEXPIRE', K.errands(), KEEP_MS)
  call('HSET', K.errand(id), 'again', now + PICK_UP_MS)
end

-- In: id; then the question and its body. Out: 0 if no worker is running.
define('post_errand', function(p, args)
  if call('ZCOUNT', K.workers(), now - LIVE_MS, '+inf') == 0 then return 0 end
  if call('EXISTS', K.errand(p.id)) == 0 then
    call('HSET', K.errand(p.id), 'question', args[2], 'body', args[3])
    call('PEXPIRE', K.errand(p.id), KEEP_MS)
    queue(p.id)
  end
  return 1
end)

-- A worker has popped this id. In: id, lease_ms. Out: {question, body}, or 0 if nobody waits for it.
define('start_errand', function(p)
  local f = call('HMGET', K.errand(p.id), 'question', 'body')
  if not f[1] then return 0 end
  call('HSET', K.errand(p.id), 'again', now + p.lease_ms)
  return f
end)

-- The first reply stands. In: id; then the reply's head and its body.
define('reply_to_errand', function(p, args)
  if call('HDEL', K.errand(p.id), 'question', 'body') == 0 then return end
  call('HSET', K.errand(p.id), 'head', args[2], 'reply', args[3])
end)

-- In: id. Out: {head, body} of the reply, or 0 if there is none yet.
define('collect_errand', function(p)
  local f = call('HMGET', K.errand(p.id), 'head', 'reply', 'again')
  if f[1] then return {f[1], f[2]} end
  if f[3] and number(f[3]) <= now then queue(p.id) end
end)

-- In: id.
define('forget_errand', function(p)
  call('DEL', K.errand(p.id))
  call('LREM', K.errands(), 0, p.id)
end)
