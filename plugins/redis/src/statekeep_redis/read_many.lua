-- KEYS: the index, then logs. ARGV: the start of a Python slice, the most bytes to give of one
-- log, and of one record. Each log that is sound and within the limit has an answer: its place
-- among the logs, its version and length, its records and their sizes.
local start, limit, width = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
-- The server does nothing else meanwhile, so stop after looking at this many bytes.
local allowance = 64000000

local function answer(place, log)
  local head = redis.pcall('LINDEX', log, 0)
  local length = type(head) == 'string' and tonumber(head:sub(25))
  if not length or length ~= redis.call('LLEN', log) - 1 then
    return nil
  end
  local records, sizes, room = {}, {}, limit
  for first = (start < 0 and math.max(length + start, 0) or start) + 1, length, 8 do
    for _, record in ipairs(redis.call('LRANGE', log, first, first + 7)) do
      room, allowance = room - math.min(#record, width), allowance - #record - 100
      if room < 0 or allowance < 0 then
        return nil
      end
      records[#records + 1] = #record > width and record:sub(1, width) or record
      sizes[#sizes + 1] = #record
    end
  end
  return {place, head:sub(1, 24), length, records, sizes}
end

local found = {}
for i = 2, #KEYS do
  found[#found + 1] = allowance > 0 and answer(i - 2, KEYS[i]) or nil
end
return found
