-- The driver for kernels: kernels.lua KERNEL SECONDS. pytorch_kernels.py has the same work.
-- It returns the median time of a call, which includes the way to an executor thread and back.
local name, seconds = ...
local rows = {4096, 1024}

local function random(key, shape)
  if not td.get(key, false) then td.set(key, td.randn(shape)) end
  return td.get(key)
end

local function timed(work)
  work()
  local samples, start = {}, td.clock()
  repeat
    local before = td.clock()
    work()
    samples[#samples + 1] = td.clock() - before
  until td.clock() - start >= seconds
  table.sort(samples)
  return samples[#samples // 2 + 1]
end

local x, y, scale = random("x", rows), random("y", rows), random("scale", {1024})
local square, images = random("square", {1024, 1024}), random("images", {16, 64, 56, 56})
local filters, bias = random("filters", {64, 64, 3, 3}), random("bias", {64})
local queries, keys = random("queries", {1, 9, 1024, 64}), random("keys", {1, 3, 1024, 64})

if name == "adam" then
  local parameter = td.randn(rows, {requires_grad = true})
  local context <close> = td.context()
  td.backward(parameter * 1, y)
  return timed(function() td.step("adam", parameter, {lr = 1e-6}) end)
end

return timed(({
  matmul = function() return td.matmul(square, square) end,
  conv2d = function() return td.conv2d(images, filters, bias, {padding = 1}) end,
  attention = function()
    local options = {is_causal = true, enable_gqa = true}
    return td.scaled_dot_product_attention(queries, keys, keys, options)
  end,
  softmax = function() return td.softmax(x, 1) end,
  layer_norm = function() return td.layer_norm(x, {1024}, scale, scale) end,
  gelu = function() return td.gelu(x) end,
  sum = function() return td.sum(x) end,
  add = function() return td.add(x, y) end,
})[name])
