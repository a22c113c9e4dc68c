-- Pause or resume the queue. Its caller can't send Celery messages, so admission is left to the next sweep.
-- In: priorities, paused.

define('set_paused', function(p)
  for _, priority in ipairs(p.priorities) do
    if p.paused then
      call('HSETNX', K.queue_pauses(), priority, now)
    elseif queue_is_paused(priority) then
      call('HSET', K.queue_pauses(), priority .. '_ms', time_paused(priority))
      call('HDEL', K.queue_pauses(), priority)
    end
  end
end)
