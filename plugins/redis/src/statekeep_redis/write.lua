-- Every write. KEYS: the writer's receipt, the index, then the items or the log to change.
-- ARGV: the six below, then each item's content or the log's records. Items beyond the
-- contents are removed. For the action 'indexed', the condition is on the first item alone.
-- The outcome is how many keys changed, -1 for a conflict, or -2 for damage. The answer is that,
-- how many replicas to wait for, and the risk that durability.lua found.
local serial, receipt_seconds, kind, action, condition, version = unpack(ARGV, 1, 6)
local receipt, index = KEYS[1], KEYS[2]

local function name(key)
  return key:sub(#index + 2)
end

-- The condition is '*' for any version, '' for none, or the version in single quotes.
local function objection(key)
  if condition == '*' then
    return nil
  end
  if redis.call('EXISTS', key) == 0 then
    return redis.call('ZSCORE', index, name(key)) and -2 or condition ~= '' and -1
  end
  local head = kind == 'logs' and redis.pcall('LINDEX', key, 0)
    or redis.pcall('GETRANGE', key, 0, 23)
  if type(head) ~= 'string'
    or kind == 'logs' and tonumber(head:sub(25)) ~= redis.call('LLEN', key) - 1 then
    return -2
  end
  return condition ~= ("'%s'"):format(head:sub(1, 24)) and -1
end

local function extend(log)
  local length = #ARGV - 6
  if condition == '' then
    redis.call('RPUSH', log, version .. length)
    redis.call('ZADD', index, 0, name(log))
  elseif action == 'append' then
    redis.call('LSET', log, 0, version .. (redis.call('LLEN', log) - 1 + length))
  else
    -- A full server refuses only a script's first write, and never a trim. The key must stay:
    -- a Cluster node that is handing over the slot would refuse to make it again.
    redis.call('LTRIM', log, 0, 0)
    redis.call('LSET', log, 0, version .. length)
    redis.call('ZADD', index, 0, name(log))
  end
  for first = 7, #ARGV, 1000 do
    redis.call('RPUSH', log, unpack(ARGV, first, math.min(first + 999, #ARGV)))
  end
end

local function write()
  for i = 3, action == 'indexed' and 3 or #KEYS do
    local outcome = objection(KEYS[i])
    if outcome then
      return outcome
    end
  end
  if kind == 'logs' and action ~= 'delete' then
    extend(KEYS[3])
    return 1
  end
  local changed = #ARGV - 6
  for i = 3, #KEYS do
    local key, content = KEYS[i], ARGV[i + 4]
    if content then
      redis.call('SET', key, content)
      redis.call('ZADD', index, 0, name(key))
    else
      changed = changed + math.max(redis.call('UNLINK', key), redis.call('ZREM', index, name(key)))
    end
  end
  return changed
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
local is_setting = not is_new and kind == 'items' and name(KEYS[3]):find('^meta/')
local refused = refusal(action == 'delete' or is_setting)
if refused then
  return refused
end
-- Nothing is rolled back in Redis, so an index of the wrong type has to fail before any write.
redis.call('ZCARD', index)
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
