-- Store a claimed generation's state together with its new frames, then keep, release or end it.
-- In: id, token, revision, seq (the log's length before these frames), meter (a row for every finished
--     attempt), refusals, crashes; `status` to end; `delay_ms` and `wait_ms` to release.
--     Then the state, the usage, the end event or last error, and a page of events for each frame.
-- Out: 0 if refused, 2 if the customer's budget is used up, else 1.

define('commit', function(p, args)
  local g = load(p.id)
  if not g or g.token ~= p.token then return 0 end
  local stored = call('HMGET', g.key, 'revision', 'metered')
  if number(stored[1]) >= p.revision then return over_budget(g, 0) and 2 or 1 end
  if p.seq and call('XLEN', K.log(g.id)) ~= p.seq then return 0 end

  for i = 5, #args do write_frame(g, p.token, args[i], p.status and i == #args) end
  for i = number(stored[2]) + 1, #p.meter do meter(g.tenant, g.account, p.meter[i]) end
  for _, refusal in ipairs(p.refusals) do note_refusal(unpack(refusal)) end
  if g.phase == 'batched' then call('HDEL', K.members(p.token), g.id) end
  call('HSET', g.key, 'state', args[2], 'revision', p.revision, 'metered', #p.meter)

  if p.status then
    finish(g, p.status, args[4])
    admit()
  elseif p.delay_ms then
    drop_hold(g.id)
    call('HSET', g.key, 'usage', args[3], 'error', args[4], 'crashes', p.crashes)
    call('HDEL', g.key, 'token', 'revision')
    call('ZADD', K.deadlines(), now + p.wait_ms, g.id)
    if p.delay_ms > 0 then delay(g, p.delay_ms) else enqueue(g, true) end
    if g.cancel then cancel(g) end
    admit()
  end
  return over_budget(g, 0) and 2 or 1
end)
