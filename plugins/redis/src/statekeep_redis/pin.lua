-- This precedes every script, and takes the last two KEYS and the last of ARGV: the set of item
-- names, the item that identifies the store, and what that contains ('' until the store is open).
local marker = table.remove(KEYS)
local item_names = table.remove(KEYS)
local pin = table.remove(ARGV)
local is_new = redis.call('EXISTS', item_names) == 0
if pin ~= '' and (is_new or not (redis.call('GET', marker) or ''):find(pin, 1, true)) then
  return redis.error_reply('NOSTORE here')
end
