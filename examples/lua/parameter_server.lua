-- This worker serves the parameters of a linear model, and each other worker trains them.
--
--     eval "$(tensorctl up 4)"
--     tensorctl run w0 parameter_server.lua
local options = ... or {}
local steps, rate = options.steps or 100, options.lr or 0.03

local weight = td.remote({td.worker, requires_grad = true}, "zeros", {1, 3})
local bias = td.remote({td.worker, requires_grad = true}, "zeros", {1})

-- It travels to a trainer, along with the four variables above.
local function train(seed)
  local loss
  for step = 1, steps do
    local x = td.randn({32, 3}, {seed = seed * steps + step})
    local y = td.linear(x, {{2.0, -3.0, 0.5}}, {1.0})
    -- Each trainer's gradients stay in its own context, and the server applies each step whole.
    local context <close> = td.context()
    loss = td.mse_loss(td.linear(x, weight:to_here(), bias:to_here()), y)
    loss:backward()
    td.step("sgd", {weight, bias}, {lr = rate})
  end
  print(("%s took %d steps, to a loss of %.2g"):format(td.worker, steps, loss:item()))
end

local trainers = {}
for seed, worker in ipairs(td.workers()) do
  if worker ~= td.worker then table.insert(trainers, td.call_async(worker, train, seed)) end
end
assert(#trainers > 0, "there are no other workers to train")
td.wait_all(trainers)
return weight:to_here(), bias:to_here()
