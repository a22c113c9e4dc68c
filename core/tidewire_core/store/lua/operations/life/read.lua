-- Read a page of each of several logs, from just after a cursor.
-- In: page_bytes; then id and cursor, over and over.
-- Out, for as many as fit one reply: {kind, entries joined by newlines, more, on_unwatched is cancel}.
--   frames   the entries that follow the cursor
--   reset    the cursor isn't in the log; the entries are its first ones
--   result   the generation has ended and its log is gone
--   missing  there is no such generation

local function read_page(id, cursor, page_bytes)
  local record, log = call('HMGET', K.record(id), 'order', 'ended'), K.log(id)
  if not record[1] then return {'missing', '', 0, 0} end
  if record[2] and call('EXISTS', log) == 0 then return {'result', '', 0, 0} end

  local kind, from = 'frames', '-'
  if cursor ~= '-' then
    local seq = string.match(cursor, '^%d+%.(%d+)%.')
    local found = seq and call('XRANGE', log, seq .. '-0', seq .. '-0')[1]
    if found and cursor_of(found[2][2]) == cursor then from = '(' .. found[1] else kind = 'reset' end
  end

  local entries, size, more, count = {}, 0, 0, 8
  while more == 0 do
    local found = call('XRANGE', log, from, '+', 'COUNT', count)
    for _, entry in ipairs(found) do
      size = size + #entry[2][2]
      if size > page_bytes and #entries > 0 then
        more = 1
        break
      end
      entries[#entries + 1], from = entry[2][2], '(' .. entry[1]
    end
    if #found < count then break end
    count = math.min(count * 2, 128)
  end
  return {kind, table.concat(entries, '\n'), more, call('ZSCORE', K.unwatched(), id) and 1 or 0}
end

define('read', function(p, args)
  local pages, size = {}, 0
  for i = 2, #args, 2 do
    pages[#pages + 1] = read_page(args[i], args[i + 1], p.page_bytes)
    size = size + #pages[#pages][2]
    if size > p.page_bytes * 2 then break end
  end
  return pages
end)
