-- The hot path: add one frame to each of many logs, and publish it.
-- In: id, token, sequence number and entry, over and over.
-- Out: the tokens that were refused, because the claim is gone or the log has lost frames.
-- A frame that is already there was sent before, and is skipped.

define('append', function(_, args)
  local refused = {}
  for i = 2, #args, 4 do
    local id = args[i]
    local log = K.log(id)
    local missing = args[i + 2] - 1 - call('XLEN', log)
    if missing > 0 or call('HGET', K.record(id), 'token') ~= args[i + 1] then
      refused[#refused + 1] = args[i + 1]
    elseif missing == 0 then
      write_entry(id, log, args[i + 2], args[i + 3])
    end
  end
  return refused
end)
