if head ~= ARGV[3] + 0 or get('s' .. head) ~= ARGV[2] then return rows end
local count = get('c' .. head)
for slot = 0, count - 1 do
  local id = get('i' .. head .. ':' .. slot)
  redis.call('HDEL', key, 'i' .. head .. ':' .. slot, 'v' .. head .. ':' .. id)
  if tonumber(get('p' .. id) or 0) == head then redis.call('HDEL', key, 'p' .. id) end
end
redis.call('HDEL', key, 's' .. head, 'c' .. head)
redis.call('HSET', key, 'head', head + 1, 'rows', rows - count)
return rows - count
