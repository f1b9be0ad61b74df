-- Whether the server would keep a write. This precedes write.lua, and takes the last three of
-- ARGV: the words for what the Keep demands, the lines of INFO ('?' if the script is to ask for
-- them), and the time. Asking here costs no round trip, and sees each change of a setting at once.
local now = tonumber(table.remove(ARGV))
local reported = table.remove(ARGV)
local demands = table.remove(ARGV)

local function info(section)
  return reported ~= '?' and reported or redis.pcall('INFO', section)
end

local memory, replication = info('memory'), info('replication')
if type(memory) ~= 'string' or type(replication) ~= 'string' then
  return redis.error_reply('NOINFO here')
end
local policy = not memory:find('\nmaxmemory:0\r', 1, true)
  and memory:match('\nmaxmemory_policy:(%S+)') or 'noeviction'
-- It changes when a replica is promoted, and an hour after the last replica has left.
local history = replication:match('\nmaster_replid:(%x+)') or ''
local attached, online = 0, 0
for port, state in replication:gmatch('\nslave%d+:[^\n]-port=(%d+),state=([%w_]+)') do
  if port ~= '0' then -- a tool such as redis-cli --rdb, which cannot be promoted
    attached, online = attached + 1, online + (state == 'online' and 1 or 0)
  end
end

-- Notes are members of the set of item names, after every name. There they need no key of their
-- own, which could be evicted, or be missing while a Cluster moves the slot.
local function note(topic)
  local found = redis.call('ZRANGEBYLEX', item_names, '[~' .. topic .. ':', '(~' .. topic .. ';')
  return found[1] and found[1]:sub(#topic + 3)
end

local function set_note(topic, text)
  redis.call('ZREMRANGEBYLEX', item_names, '[~' .. topic .. ':', '(~' .. topic .. ';')
  redis.call('ZADD', item_names, 0, '~' .. topic .. ':' .. text)
end

-- A replica refuses every write itself, in better words.
if replication:find('\nrole:slave', 1, true) then
  demands = ''
end

-- A primary that had a replica needs one: the replica that it cannot reach may be its successor.
local had_replica = history ~= '' and note('replicated') == history
local replicas = demands:find('replicas') and math.max(online, had_replica and 1 or 0) or 0

-- The code for why a restart may lose the store, if it may.
local risk = false
if demands:find('persistence') and attached == 0 and not had_replica then
  local has_file = tostring(info('persistence')):match('\naof_enabled:(%d)')
  risk = has_file ~= '1' and (has_file and 'FORGETS' or 'SILENT')
end

local function refusal(is_for_removal)
  if demands:find('retention') and policy:find('^allkeys') and not is_for_removal then
    return redis.error_reply('EVICTS ' .. policy)
  elseif risk and is_new then
    return redis.error_reply(risk .. ' here')
  elseif online == 0 and (replicas > 0 or is_new and attached > 0 and demands:find('replicas')) then
    return redis.error_reply('ALONE here')
  end
end

-- The volatile policies evict the keys that expire, as receipts do. So each has a copy in a note.
local function keep_receipt(writer, text)
  local topic = 'receipt:' .. writer
  if not note(topic) then
    -- Writers are numbered at random, so the next few are a sample. A day allows for bad clocks.
    local next_few = {'(~' .. topic, '(~receipt;', 'LIMIT', 0, 16}
    for _, other in ipairs(redis.call('ZRANGEBYLEX', item_names, unpack(next_few))) do
      if tonumber(other:match('%d+$')) < now - 86400 then
        redis.call('ZREM', item_names, other)
      end
    end
  end
  set_note(topic, text .. ' ' .. now)
end

-- Call this last, since a full server takes nothing as a script's first write.
local function take_notes(writer, receipt_text)
  if online > 0 and not had_replica and history ~= '' then
    set_note('replicated', history)
  end
  if policy:find('^volatile') then
    keep_receipt(writer, receipt_text)
  end
end
