-- The token that follows a [1, length] tensor of tokens, which begin at position `start`.
local model, tokens, how = ...
local logits = td.call(td.worker, model.name, model, tokens, {start = how.start, last = true})
logits = logits:flatten()
if how.temperature == 0 then return logits:argmax():item() end

local best, candidates = logits:topk(how.top_k)
local odds = ((best - best[0]):double() / how.temperature):exp()
return candidates[odds:multinomial(1, {seed = how.seed})]:item()
