-- GPT-2 across workers: the logits that follow each token of a [batch, length] tensor.
--
-- Every worker has this function, under the model's name. The first worker holds the embeddings,
-- which also give the logits, and so each call starts and ends there. With `stage`, a call runs only
-- that stage's layers. `start` is the position of the first token, and turns the cache on. `seed`
-- turns dropout on. `last` asks only for the last position's logits.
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

-- Runs a stage's layers on [batch, length, width], and has the next worker go on.
local function from_stage(index, h)
  local stage, next_stage = model.stages[index], model.stages[index + 1]
  h = h:reshape({-1, model.width})
  for layer = stage.first, stage.last do h = block(layer, h) end
  h = h:view({batch, length, -1})
  if not next_stage then return options.last and h:narrow(1, -1, 1) or h end
  options.stage = index + 1
  return td.call(next_stage.worker, model.name, model, h, options)
end

if options.stage then return from_stage(options.stage, x) end
local h = td.embedding(x, get("wte.weight")) + get("wpe.weight"):narrow(0, start or 0, length)
h = from_stage(1, dropout(h, model.embedding_dropout, 0))
return td.linear(norm("ln_f", h), td.get(model.head))
