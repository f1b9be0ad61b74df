-- KEYS: the index, then items. ARGV: how many bytes of each item's data are wanted.
-- Each answer is false if absent, or the version with those bytes, and the size of the data.
-- A damaged item has no version.
local found = {}
for i = 2, #KEYS do
  local size = redis.pcall('STRLEN', KEYS[i])
  if type(size) == 'number' and size > 0 then
    found[i - 1] = {redis.call('GETRANGE', KEYS[i], 0, 23 + math.min(ARGV[1], size)), size - 24}
  else
    local is_damaged = redis.call('EXISTS', KEYS[i]) == 1
      or redis.call('ZSCORE', KEYS[1], KEYS[i]:sub(#KEYS[1] + 2))
    found[i - 1] = is_damaged and {'', 0}
  end
end
return found
