-- One step of AdamW on a [batch, length] tensor of tokens. It returns the loss before the step.
--
-- The schedule is GPipe's: at each tick, every stage takes the micro-batch that the stage before it
-- has just finished. One backward pass then runs through them all, on each worker in reverse order.
-- The tied embedding is one parameter on this worker, and gets the gradients of both its uses.
local model, tokens, parameters, how = ...
local length, loss_stage = tokens:size(1) - 1, #model.stages + 1

local function summed_loss(h, targets)
  local logits = td.call(td.worker, model.name, model, h, {stage = loss_stage})
  return td.cross_entropy(logits:flatten(0, 1), targets:flatten(), {reduction = "sum"})
end

local context <close> = td.context()

-- The batch is embedded at once, since each lookup's gradient is as large as the whole embedding.
local inputs = tokens:narrow(1, 0, length)
inputs = td.call(td.worker, model.name, model, inputs, {stage = 0, seed = how.seed})
local parts = {inputs:chunk(how.micro_batches)} -- each is replaced by its latest stage's result
local targets = {tokens:narrow(1, 1, length):chunk(how.micro_batches)}

local function begin(stage, i)
  if stage == loss_stage then return td.call_async(td.worker, summed_loss, parts[i], targets[i]) end
  local options = {stage = stage, alone = true, seed = how.seed and how.seed + (i << 20)}
  return td.remote_async(model.stages[stage].worker, model.name, model, parts[i], options)
end

for tick = 1, #parts + loss_stage - 1 do
  local first, last, running = math.max(1, tick - loss_stage + 1), math.min(tick, #parts), {}
  for i = first, last do running[i] = begin(tick - i + 1, i) end
  for i = first, last do parts[i] = running[i]:wait() end
end
local loss = td.stack(parts):sum() / (#tokens * length)
loss:backward()
td.clip_grad_norm(parameters, how.max_norm, {error_if_nonfinite = true})
td.step("adamw", parameters, {lr = how.lr, weight_decay = how.weight_decay})
return loss:item()
