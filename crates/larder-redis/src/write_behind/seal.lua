if head > tail then return false end
if sealed < head then redis.call('HSET', key, 'sealed', head) end
local writes = {}
for slot = 0, get('c' .. head) - 1 do
  local id = get('i' .. head .. ':' .. slot)
  table.insert(writes, {id, get('v' .. head .. ':' .. id) or ''})
end
return {get('s' .. head), head, tail - head + 1, rows, writes}
