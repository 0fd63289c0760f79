-- Calls the model by keyword, starts the backward pass from `seeds`, and gives every output by path.
local case = ...
local outputs, loss = {}, nil

local function collect(value, path)
  if td.is_tensor(value) then
    outputs[path] = value
  elseif type(value) == "table" then
    for key, item in pairs(value) do collect(item, path .. "." .. key) end
  end
end

local results = table.pack(td.call(td.worker, "net", case.inputs))
collect(results.n == 1 and results[1] or {table.unpack(results, 1, results.n)}, "output")
for path, seed in pairs(case.seeds) do
  local term = (assert(outputs[path], path .. " is missing") * seed):sum()
  loss = loss and loss + term or term
end
loss:backward()
return outputs
