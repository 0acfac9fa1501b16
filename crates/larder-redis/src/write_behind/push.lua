local id, command, value, limit, most = ARGV[2], ARGV[3], ARGV[4], ARGV[5] + 0, ARGV[6] + 0
local n = tonumber(get('p' .. id) or 0)
if n <= sealed then
  if rows >= limit then return {-1, 0} end
  local count = tail > sealed and tonumber(get('c' .. tail)) or most
  if count >= most then tail, count = tail + 1, 0 end
  n, rows = tail, rows + 1
  redis.call('HSET', key, 'history', history, 'stream', stream, 'tail', tail, 'rows', rows,
    's' .. n, stream, 'c' .. n, count + 1, 'i' .. n .. ':' .. count, id, 'p' .. id, n)
elseif command == 'HSET' then
  local waiting = get('v' .. n .. ':' .. id) or ''
  local at = #waiting > 8 and struct.unpack('>i8', waiting, 2) or 0
  if at > ARGV[7] + 0 then return {rows, at} end
end
local done = redis.pcall(command, key, 'v' .. n .. ':' .. id, value)
if type(done) ~= 'table' then return {rows, 0} end
return string.find(done.err, 'overflow') and {-1, 0} or done
