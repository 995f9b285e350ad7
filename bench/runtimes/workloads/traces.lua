-- Traces that spill, link to each other and call C.
local function inner(x, t)
  local a, b = math.sin(x), x * 0.5
  t[x % 64 + 1] = a + b
  if x % 3 == 0 then return a * b end
  return a + t[(x + 7) % 64 + 1]
end

local function outer(n)
  local t, sum = {}, 0
  for i = 1, 64 do t[i] = i end
  for i = 1, n do sum = sum + inner(i, t) end
  return sum
end

outer(1e6)
print("ready")
io.stdout:flush()
while true do outer(1e8) end
