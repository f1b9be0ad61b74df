-- KEYS: the index and a log. ARGV: the bounds of a Python slice.
-- The answer is the version, length and records, false if absent, or 0 if damaged.
local head = redis.pcall('LINDEX', KEYS[2], 0)
if not head then
  return redis.call('ZSCORE', KEYS[1], KEYS[2]:sub(#KEYS[1] + 2)) and 0
end
local length = type(head) == 'string' and tonumber(head:sub(25))
if not length or length ~= redis.call('LLEN', KEYS[2]) - 1 then
  return 0
end

local function position(bound)
  return bound < 0 and math.max(length + bound, 0) or math.min(bound, length)
end
local start, stop = position(tonumber(ARGV[1])), position(tonumber(ARGV[2]))
return {head:sub(1, 24), length, redis.call('LRANGE', KEYS[2], start + 1, stop)}
