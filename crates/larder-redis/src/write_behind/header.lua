local key = KEYS[1]
local function get(field) return redis.call('HMGET', key, field)[1] end
local h = redis.call('HMGET', key, 'history', 'stream', 'head', 'sealed', 'tail', 'rows')
local stream, head, sealed = h[2] or ARGV[1], tonumber(h[3] or 1), tonumber(h[4] or 0)
local tail, rows = tonumber(h[5] or 0), tonumber(h[6] or 0)
local history = string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
if h[1] and h[1] ~= history then
  stream, sealed = ARGV[1], tail
  redis.call('HSET', key, 'history', history, 'stream', stream, 'sealed', sealed)
end
