-- GPT-2 across workers: the logits that follow each token of a [batch, length] tensor.
--
-- Every worker has this function under the model's name, and each of `model.stages` has some
-- layers. The first worker also holds the embeddings, which give the logits too, so a call starts
-- and ends there. The options:
--   start  the position of the first token, which turns the cache on
--   last   gives only the last position's logits
--   seed   turns dropout on
--   stage  starts at that stage, from the result of the one before. The embedding is stage 0, and
--          the logits are one past the last
--   alone  runs only that stage
local model, x, options = ...
local batch, length, start = x:size(0), x:size(1), options.start

local function get(name) return td.get(model.prefix .. name) end

local function norm(name, h)
  return td.layer_norm(h, {model.width}, get(name .. ".weight"), get(name .. ".bias"), model.eps)
end

local function dense(name, h) return td.addmm(get(name .. ".bias"), h, get(name .. ".weight")) end

local function activate(h)
  if model.activation == "tanh_gelu" then return h:gelu({approximate = "tanh"}) end
  return td[model.activation](h)
end

local function dropout(h, p, place)
  return options.seed and td.dropout(h, p, {seed = options.seed + place}) or h
end

local function attention(layer, h)
  local q, k, v = h:view({batch, length, 3, model.heads, -1}):permute({2, 0, 3, 1, 4}):unbind(0)
  if start then
    local cache = model.cache .. layer
    if start > 0 then
      local past = td.get(cache)
      assert(length == 1 and past.k:size(2) == start, "only the next token can follow the cache")
      k, v = td.cat({past.k, k}, 2), td.cat({past.v, v}, 2)
    end
    td.set(cache, {k = k, v = v})
  end
  local mixed = td.scaled_dot_product_attention(q, k, v, {
    is_causal = length > 1,
    scale = model.scale / (model.scale_by_layer and layer + 1 or 1),
    dropout_p = options.seed and model.attention_dropout,
    seed = options.seed and options.seed + 3 * layer + 1,
  })
  return mixed:transpose(1, 2):reshape({-1, model.width})
end

local function block(layer, h)
  local at = "h." .. layer .. "."
  local seen = attention(layer, dense(at .. "attn.c_attn", norm(at .. "ln_1", h)))
  h = h + dropout(dense(at .. "attn.c_proj", seen), model.dropout, 3 * layer + 2)
  local inner = activate(dense(at .. "mlp.c_fc", norm(at .. "ln_2", h)))
  return h + dropout(dense(at .. "mlp.c_proj", inner), model.dropout, 3 * layer + 3)
end

local function embed(tokens)
  local places = get("wpe.weight"):narrow(0, start or 0, length)
  return dropout(td.embedding(tokens, get("wte.weight")) + places, model.embedding_dropout, 0)
end

local function logits(h) return td.linear(norm("ln_f", h), td.get(model.head)) end

local index = options.stage or 1
local stage, next_stage = model.stages[index], model.stages[index + 1]
if not stage then return index == 0 and embed(x) or logits(x) end

local h = (options.stage and x or embed(x)):reshape({-1, model.width})
for layer = stage.first, stage.last do h = block(layer, h) end
h = h:view({batch, length, -1})
if options.alone then return h end

if next_stage then
  options.stage = index + 1
  h = td.call(next_stage.worker, model.name, model, h, options)
elseif options.last then
  h = h:narrow(1, -1, 1)
end
return index == 1 and logits(h) or h
