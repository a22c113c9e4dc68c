-- Note that generations have a viewer. In: slack_ms (the time until the next such call); then their ids.

define('watched', function(p, args)
  for i = 2, #args do call('ZADD', K.unwatched(), 'XX', 'GT', now + UNWATCHED_MS + p.slack_ms, args[i]) end
end)
