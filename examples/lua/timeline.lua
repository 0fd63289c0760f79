-- Gives the trace of one training step, with a layer on each of three workers:
--     eval "$(tensorctl up 3)"; tensorctl run w0 timeline.lua > trace.json
local images, labels = td.rand({100, 784}), td.zeros({100}, {dtype = "int64"})
local weights = {}
for i, shape in ipairs{{256, 784}, {256, 256}, {10, 256}} do
  weights[i] = td.put({"w" .. i - 1, requires_grad = true}, td.randn(shape) * 0.05)
end

local function step()
  local context <close> = td.context()
  local x = images
  for _, weight in ipairs(weights) do x = td.remote(weight:owner(), "linear", x, weight) end
  td.backward(td.remote(x:owner(), "cross_entropy", x, labels))
  td.step("sgd", weights, {lr = 0.01})
end

step() -- the workers dial each other
local profile <close> = td.profile()
step()
return profile:trace()
