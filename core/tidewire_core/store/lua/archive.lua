-- What the archiver must be told.

-- Called whenever an ended record is finished or altered.
local function changed(g)
  if call('EXISTS', K.archive()) == 1 then call('ZADD', K.unarchived(), 'NX', now, g.id) end
end
