-- Store the first answer to a waiting call. The last one that was awaited queues the generation again.
-- In: id, key; then the answer, and the event that tells viewers.
-- Out: the answer that stands, or 0 if the call has none and isn't waiting.

local function is_among(keys, wanted)
  for _, key in ipairs(keys) do
    if key == wanted then return true end
  end
  return false
end

define('answer', function(p, args)
  local answer, event, field = args[2], args[3], ANSWER_PART .. p.key
  local first, asked = unpack(call('HMGET', K.record(p.id), field, 'asked'))
  if first then return first end
  local keys = cjson.decode(asked or '[]')
  if not is_among(keys, p.key) then return end

  local g = load(p.id)
  call('HSET', g.key, field, answer)
  add_frame(g, '0', event)
  if is_answered(g, keys) then
    resume(g)
    admit()
  end
  return answer
end)
