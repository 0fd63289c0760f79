-- The driver for a deployed model: models.lua inference|training NAME. pytorch_models.py has the
-- same work. It returns the time of one step, after another to warm up.
local workload, name = ...
local x, labels = td.get("x"), td.get("labels")
local parameters = td.call("w0", name .. ".parameters")
local steps = {}

function steps.inference()
  td.call("w0", name, x)
end

function steps.training()
  local context <close> = td.context()
  td.cross_entropy(td.call("w0", name, x), labels):backward()
  td.step("adamw", parameters, {lr = 1e-6})
end

td.call("w0", name .. (workload == "training" and ".train" or ".eval"))
steps[workload]()
local start = td.clock()
steps[workload]()
return td.clock() - start
