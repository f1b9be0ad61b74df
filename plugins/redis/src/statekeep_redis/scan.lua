-- KEYS: the index. ARGV: the bounds of the names, and the most to give.
return redis.call('ZRANGEBYLEX', KEYS[1], ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])
