-- One step of AdamW on a [batch, length] tensor of tokens. It returns the loss before the step.
--
-- All micro-batches start at once, so each worker has the next one to work on while the others have
-- its last. One backward pass then runs through all of them, and adds their gradients in a fixed
-- order. The tied embedding is one parameter on this worker, and gets the gradients of both its uses.
local model, tokens, parameters, how = ...
local length = tokens:size(1) - 1

local function summed_loss(part, seed)
  local logits = td.call(td.worker, model.name, model, part:narrow(1, 0, length), {seed = seed})
  local targets = part:narrow(1, 1, length)
  return td.cross_entropy(logits:flatten(0, 1), targets:flatten(), {reduction = "sum"})
end

local context <close> = td.context()
local parts = {}
for i, part in ipairs({tokens:chunk(how.micro_batches)}) do
  parts[i] = td.call_async(td.worker, summed_loss, part, how.seed and how.seed + (i << 20))
end
local loss = td.stack(td.wait_all(parts)):sum() / (#tokens * length)
loss:backward()
td.clip_grad_norm(parameters, how.max_norm, {error_if_nonfinite = true})
td.step("adamw", parameters, {lr = how.lr, weight_decay = how.weight_decay})
return loss:item()
