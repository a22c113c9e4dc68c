-- The three steps of carrying messages; `lua/mail.lua` says what they are for.

local PAGE = 200

-- In: target. Out: the oldest letters for it.
define('read_mail', function(p)
  return call('ZRANGE', K.outbox(p.target), 0, PAGE - 1)
end)

-- Handle the letters that haven't been handled. In: source; then the letters. Out: the last one's serial.
define('deliver_mail', function(p, args)
  local last = call('HGET', K.delivered(), p.source) or '0'
  for i = 2, #args do
    local serial, message = string.match(args[i], '(%d+) (.*)')
    if number(serial) > number(last) then
      last = serial
      call('HSET', K.delivered(), p.source, last)
      local name, values = unpack(cjson.decode(message))
      HANDLERS[name](values)
    end
  end
  admit()
  return last
end)

-- In: target, last (a serial).
define('drop_mail', function(p)
  call('ZREMRANGEBYSCORE', K.outbox(p.target), '-inf', p.last)
  if call('EXISTS', K.outbox(p.target)) == 1 then sweep_in(0) else call('SREM', K.outboxes(), p.target) end
end)
