-- Trains an embedding table that is sharded over all workers, beside a replicated dense branch.
--
--     tensorctl profile -o trace.json -- tensorctl run w0 sharded_embedding.lua
--
-- Each worker has some of the table's columns, and looks them up for everyone's samples. An
-- all_to_all then gives it all the columns of its own samples. That exchange is recorded before the
-- dense branch, so the backward pass would come to it last, and wait for it with nothing to do.
-- With a higher sequence number it starts first, and the dense branch runs meanwhile.
--
-- It returns each step's loss. `overlap=false` leaves the number alone, for comparison.
local settings = {steps = 5, batch = 256, rows = 1000, columns = 512, width = 512, overlap = true}
for key, value in pairs(... or {}) do
  assert(settings[key] ~= nil, "unknown setting " .. key)
  settings[key] = value
end

local function train(workers, id, s)
  local group = td.group(workers, {id = id})
  local rank, size = group:rank(), group:size()
  local function parameter(shape, seed, scale)
    return (td.randn(shape, {seed = seed}) * scale):requires_grad_()
  end
  local shard = parameter({s.rows, s.columns}, 100 + rank, 0.01)
  local dense = {}
  for layer = 1, 4 do dense[layer] = parameter({s.width, s.width}, layer, s.width ^ -0.5) end

  local features = td.randn({s.batch, s.width}, {seed = 200 + rank})
  local ids = td.randint(0, s.rows, {s.batch}, {seed = 300 + rank})
  local target = (ids % 2):float() + features:select(1, 0)
  local all_ids = group:all_gather(ids)

  local losses = {}
  for step = 1, s.steps do
    local context <close> = td.context()
    local embedded = group:all_to_all(td.embedding(all_ids, shard))
    if s.overlap then embedded.grad_fn:set_sequence_nr(math.maxinteger) end

    local hidden = features
    for _, weight in ipairs(dense) do hidden = td.linear(hidden, weight):tanh() end

    local sparse = embedded:reshape({size, s.batch, s.columns}):mean({0, 2})
    local loss = td.mse_loss(sparse + hidden:mean(1), target)
    loss:backward()
    group:average_gradients(dense)
    td.step("adam", {shard, dense}, {lr = 0.002})
    losses[step] = group:all_reduce(loss:detach(), {op = "avg"}):item()
  end
  return losses
end

local workers, id, members = td.workers(), td.new_group_id(), {}
for i, worker in ipairs(workers) do
  members[i] = td.call_async(worker, train, workers, id, settings)
end
return table.unpack(td.wait_all(members)[1])
