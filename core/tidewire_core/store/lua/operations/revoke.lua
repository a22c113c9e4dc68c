-- Ending viewer tokens. A token carries an order from its shard, and a revocation ends those up to its own.
-- So "issued so far" is exact, whatever the servers' clocks say.

-- Out: the order to issue a token with.
define('token_order', function()
  return next_order()
end)

-- In: keep_ms (how long a token can last); cutoff (only to restore one); then the marks.
-- Out: the cutoff.
define('revoke', function(p, args)
  local cutoff = p.cutoff or next_order()
  for i = 2, #args do call('ZADD', K.revoked(), 'GT', cutoff, args[i]) end
  local outlived = call('ZRANGEBYSCORE', K.revoked(), '-inf', (now - p.keep_ms) * 1000, 'LIMIT', 0, 1000)
  if outlived[1] then call('ZREM', K.revoked(), unpack(outlived)) end
  call('PEXPIRE', K.revoked(), p.keep_ms)
  publish(K.revocations(), cutoff)
  return cutoff
end)
