local id, writes = ARGV[2], {}
local function look(n)
  local value = get('v' .. n .. ':' .. id)
  if value then table.insert(writes, {get('s' .. n), n, value}) end
end
for n = head, sealed do look(n) end
local newest = tonumber(get('p' .. id) or 0)
if newest > sealed then look(newest) end
return {sealed, writes}
