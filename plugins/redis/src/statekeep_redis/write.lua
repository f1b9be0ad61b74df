-- Every write. KEYS: the writer's receipt, the items to put, those to remove, and then, if there is
-- an action ('append', 'rewrite' or 'delete'), the index of logs and the log to do it to.
-- ARGV: the five below, a condition for each item and the log, each put's content, and the records.
-- The outcome is how many keys were removed, -1 for a conflict, or -2 for damage. The answer is
-- that, how many replicas to wait for, and the risk that durability.lua found.
local serial, receipt_seconds, action, version, puts = unpack(ARGV, 1, 5)
local receipt, log, log_names = KEYS[1], nil, nil
if action ~= '' then
  log = table.remove(KEYS)
  log_names = table.remove(KEYS)
end
puts = tonumber(puts)
local items = #KEYS - 1
local last_condition = 5 + items + (log and 1 or 0)

local function name(index, key)
  return key:sub(#index + 2)
end

-- The condition is '*' for any version, '' for none, or the version in single quotes.
local function objection(index, key, condition)
  if condition == '*' then
    return nil
  end
  if redis.call('EXISTS', key) == 0 then
    return redis.call('ZSCORE', index, name(index, key)) and -2 or condition ~= '' and -1
  end
  local head = key == log and redis.pcall('LINDEX', key, 0) or redis.pcall('GETRANGE', key, 0, 23)
  if type(head) ~= 'string'
    or key == log and tonumber(head:sub(25)) ~= redis.call('LLEN', key) - 1 then
    return -2
  end
  return condition ~= ("'%s'"):format(head:sub(1, 24)) and -1
end

local function extend()
  local length = #ARGV - last_condition - puts
  if ARGV[last_condition] == '' then
    redis.call('RPUSH', log, version .. length)
    redis.call('ZADD', log_names, 0, name(log_names, log))
  elseif action == 'append' then
    redis.call('LSET', log, 0, version .. (redis.call('LLEN', log) - 1 + length))
  else
    -- A full server refuses only a script's first write, and never a trim. The key must stay:
    -- a Cluster node that is handing over the slot would refuse to make it again.
    redis.call('LTRIM', log, 0, 0)
    redis.call('LSET', log, 0, version .. length)
    redis.call('ZADD', log_names, 0, name(log_names, log))
  end
  for first = #ARGV - length + 1, #ARGV, 1000 do
    redis.call('RPUSH', log, unpack(ARGV, first, math.min(first + 999, #ARGV)))
  end
end

local function remove(index, key)
  return math.max(redis.call('UNLINK', key), redis.call('ZREM', index, name(index, key)))
end

local function write()
  local refused = log and objection(log_names, log, ARGV[last_condition])
  for i = 1, items do
    refused = refused or objection(item_names, KEYS[1 + i], ARGV[5 + i])
  end
  if refused then
    return refused
  end
  -- Removals come last, so that a full server refuses the rest before anything has changed.
  for i = 1, puts do
    redis.call('SET', KEYS[1 + i], ARGV[last_condition + i])
    redis.call('ZADD', item_names, 0, name(item_names, KEYS[1 + i]))
  end
  local removed = 0
  if action == 'delete' then
    removed = remove(log_names, log)
  elseif log then
    extend()
  end
  for i = puts + 1, items do
    removed = removed + remove(item_names, KEYS[1 + i])
  end
  return removed
end

local writer = receipt:match('%x+$')
local kept = redis.call('GET', receipt) or note('receipt:' .. writer) or ''
local seen, earlier = kept:match('(%d+) (%S+)')
if seen and tonumber(seen) >= tonumber(serial) then
  -- Being writes, these make a WAIT that follows cover the first try too. A full server takes them.
  redis.call('UNLINK', receipt)
  redis.call('SET', receipt, kept, 'EX', receipt_seconds)
  return {tonumber(earlier), replicas, risk}
end
-- An erase records itself in a few bytes of the store's settings, and must work on any server.
local is_setting = not is_new and not log and items > 0 and name(item_names, KEYS[2]):find('^meta/')
local refused = refusal(action == 'delete' or not log and puts == 0 or is_setting)
if refused then
  return refused
end
-- Nothing is rolled back in Redis, so an index of the wrong type has to fail before any write.
if items > 0 then
  redis.call('ZCARD', item_names)
end
if log then
  redis.call('ZCARD', log_names)
end
if is_setting then
  redis.call('EXPIRE', receipt, receipt_seconds) -- after any write, a full server takes the rest
end
local outcome = write()
if outcome < 0 then
  -- After this write a full server takes the receipt, so a delete that lost a race can go on.
  redis.call('EXPIRE', receipt, receipt_seconds)
end
redis.call('SET', receipt, serial .. ' ' .. outcome, 'EX', receipt_seconds)
take_notes(writer, serial .. ' ' .. outcome)
return {outcome, replicas, risk}
