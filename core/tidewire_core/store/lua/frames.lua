-- The log. `generation/cursors.py` describes cursors and entries.

local function cursor_of(entry)
  return string.match(entry, '^%S+ (%S+)')
end

-- The log's length and its last cursor.
local function log_head(id)
  local last = call('XREVRANGE', K.log(id), '+', '-', 'COUNT', 1)[1]
  if not last then return 0, '-' end
  return tonumber(string.match(last[1], '%d+')), cursor_of(last[2][2])
end

-- Redis reads the entry id "7" as "7-0".
local function write_entry(id, log, seq, entry)
  call('XADD', log, seq, 'e', entry)
  publish(K.frames(id), entry)
end

local function write_frame(g, token, events, is_end)
  local length, previous = log_head(g.id)
  local seq = length + 1
  local cursor = string.format(is_end and END_CURSOR or FRAME_CURSOR, g.order, seq, token)
  write_entry(g.id, K.log(g.id), seq, previous .. ' ' .. cursor .. ' ' .. events)
end

-- Adds a frame of our own. A log that was evicted must not start again with it, or it would pass
-- for the whole story; viewers are only nudged to look.
local function add_frame(g, token, event, is_end)
  if call('EXISTS', K.log(g.id)) == 1 then
    write_frame(g, token, '[' .. event .. ']', is_end)
  else
    publish(K.frames(g.id), '! ! []')
  end
end
