-- Store a claimed generation's state together with its new frames, and then keep, release, pause or end it.
-- In: id, token, revision, seq (the log's length before these frames), charges (a list for every closed
--     attempt), cost_usd (JSON), allowances, overloads, parts (names), and at most one of release,
--     pause and finish.
--     Then the state, the usage, the error or stop reason, the pending calls, each part, and each page.
-- Out: 'refused', or {'stored', the verdict of its budgets on another request}.

-- The end event joins the last page if it fits, which saves every viewer a frame.
local function add_end(pages, outcome)
  local last = pages[#pages]
  if last and #last + #outcome < PAGE_BYTES then
    pages[#pages] = string.sub(last, 1, -2) .. ',' .. outcome .. ']'
  else
    pages[#pages + 1] = '[' .. outcome .. ']'
  end
end

-- Gives up the claim. `error` is what the generation fails with if `wait_ms` passes first.
local function let_go(g, usage, error, wait_ms)
  call('HSET', g.key, 'usage', usage, 'error', error)
  call('HDEL', g.key, 'token', 'revision')
  set_deadline(g, wait_ms)
end

define('commit', function(p, args)
  local state, usage, detail, pending_calls = args[2], args[3], args[4], args[5]
  local g = load(p.id)
  if not g or g.token ~= p.token then return 'refused' end
  local revision, metered = unpack(call('HMGET', g.key, 'revision', 'metered'))
  if number(revision) >= p.revision then return {'stored', budget_verdict(g)} end
  if p.seq and call('XLEN', K.log(g.id)) ~= p.seq then return 'refused' end

  local pages = {}
  for i = 6 + #p.parts, #args do pages[#pages + 1] = args[i] end
  local outcome = p.finish and end_event(p.finish, usage, detail)
  if outcome then add_end(pages, outcome) end
  for i, page in ipairs(pages) do write_frame(g, p.token, page, outcome and i == #pages) end

  for i = number(metered) + 1, #p.charges do meter(g, p.charges[i]) end
  for _, said in ipairs(p.allowances) do note_allowance(said.route, said.per_minute, said.remaining) end
  for _, overload in ipairs(p.overloads) do note_overload(overload.route, overload.rate_limited, overload.wait_ms) end
  if g.phase == 'batched' then call('HDEL', K.members(p.token), g.id) end
  for i, name in ipairs(p.parts) do call('HSET', g.key, name, args[5 + i]) end
  call('HSET', g.key, 'format', FORMAT, 'state', state, 'revision', p.revision, 'metered', #p.charges)
  if g.webhook then call('HSET', g.key, 'cost_usd', p.cost_usd) end -- for its payload

  if outcome then
    finish(g, p.finish, outcome)
  elseif p.release then
    let_go(g, usage, detail, p.release.wait_ms)
    call('HSET', g.key, 'crashes', p.release.crashes)
    if p.release.delay_ms > 0 then delay(g, p.release.delay_ms) else enqueue(g, true) end
  elseif p.pause then
    let_go(g, usage, detail, p.pause.wait_ms)
    pause(g, p.pause.keys)
    if is_answered(g, p.pause.keys) then
      resume(g)
    elseif g.webhook and not g.cancel then
      queue_pause_webhook(g, pending_calls)
    end
  else
    return {'stored', budget_verdict(g)}
  end
  if g.cancel then cancel(g) end
  admit()
  return {'stored', 0}
end)
