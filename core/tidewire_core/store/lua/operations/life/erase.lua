-- Erase a generation that has ended, and its pending webhooks. Its usage stays in the meter, and its
-- link stays in its tree, so that later turns still lead back to earlier ones.
-- In: id. Out: 0 if it hasn't ended.

define('erase', function(p)
  local g = load(p.id)
  if is_live(g) then return 0 end
  drop_webhooks(p.id)
  if g then
    mark_gone(g)
    forget(g)
    note_deleted(g)
  end
  return 1
end)
