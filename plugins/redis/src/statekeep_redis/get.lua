-- KEYS: the index, then items. Each answer is the item, false if absent, or 0 if damaged.
local found = {}
for i = 2, #KEYS do
  local item = redis.pcall('GET', KEYS[i])
  local lost = not item and redis.call('ZSCORE', KEYS[1], KEYS[i]:sub(#KEYS[1] + 2))
  found[i - 1] = (lost or type(item) == 'table') and 0 or item
end
return found
