/* The table of fusions, and the pass that applies it. pattern.h describes the notation. */
#include "client/model/fuse.h"
#include "client/model/fuse/pattern.h"
#include "client/model/place/instructions.h"
#include "common/memory.h"

typedef struct fusion {
    const char *pattern;
    /* It reads no variable more often than the pattern does. */
    const char *replacement;
    /* Checks the dtypes and sizes, and may set more variables. */
    bool (*applies)(td_match *m);
    char module; /* the variable whose instruction gives the module; else the outermost does */
} fusion;

/* ---- What the export states */

static const td_model_value *tensor(const td_match *m, char letter)
{
    const Td__Operand *operand = TD_VARIABLE(m, letter);
    bool is_value = operand->kind_case == TD__OPERAND__KIND_VALUE;
    return is_value ? td_stated_tensor(m->rewriter->graph, operand->value) : NULL;
}

static bool is_a(const td_match *m, char letter, Td__Operand__KindCase kind)
{
    return TD_VARIABLE(m, letter)->kind_case == kind;
}

/* INT64_MIN if it is no constant integer. */
static int64_t integer(const td_match *m, char letter)
{
    return is_a(m, letter, TD__OPERAND__KIND_INTEGER) ? TD_VARIABLE(m, letter)->integer : INT64_MIN;
}

/* 0 if it is dynamic. */
static int64_t fixed_size(const td_model_value *x, size_t dim)
{
    return dim < x->rank && !x->sizes[dim].symbols ? x->sizes[dim].example : 0;
}

static int64_t last_size(const td_model_value *x)
{
    return fixed_size(x, x->rank - 1);
}

static bool is_last_dim(const td_match *m, char letter, const td_model_value *x)
{
    return integer(m, letter) == -1 || integer(m, letter) == (int64_t)x->rank - 1;
}

static bool is_same_size(const td_model_size *a, const td_model_size *b)
{
    return a->example == b->example && a->symbols == b->symbols;
}

/* In 16 bits each step of the written form rounds, and a fused op would give other values. */
static bool is_wide(const td_model_value *x)
{
    return x && (x->dtype == TD_FLOAT32 || x->dtype == TD_FLOAT64);
}

static bool has_dtype_of(const td_model_value *x, const td_model_value *like)
{
    return x && x->dtype == like->dtype;
}

/* ---- The checks */

static bool normalizes_rows(td_match *m)
{
    const td_model_value *x = tensor(m, 'X');
    if (!is_wide(x) || last_size(x) <= 0 || !is_last_dim(m, 'D', x) ||
        !(is_a(m, 'E', TD__OPERAND__KIND_REAL) || is_a(m, 'E', TD__OPERAND__KIND_INTEGER)))
        return false;
    Td__Operand length = TD_INTEGER(last_size(x));
    TD_VARIABLE(m, 'N') = td_pool_copy(&m->rewriter->model->pool, &length, sizeof length);
    return true;
}

static bool scales_rows(td_match *m)
{
    const td_model_value *x = tensor(m, 'X'), *weight = tensor(m, 'W');
    return is_wide(x) && has_dtype_of(weight, x) && weight->rank == 1 && last_size(weight) > 0 &&
           last_size(weight) == integer(m, 'N');
}

/* W is in 16 bits, and X in float32. */
static bool only_widens(td_match *m)
{
    const td_model_value *x = tensor(m, 'X'), *narrow = tensor(m, 'W');
    return x && x->dtype == TD_FLOAT32 && narrow &&
           (narrow->dtype == TD_FLOAT16 || narrow->dtype == TD_BFLOAT16);
}

static bool rotates_halves(td_match *m)
{
    const td_model_value *x = tensor(m, 'X');
    return is_wide(x) && has_dtype_of(tensor(m, 'C'), x) && has_dtype_of(tensor(m, 'S'), x) &&
           is_last_dim(m, 'A', x) && is_last_dim(m, 'B', x) && is_last_dim(m, 'D', x) &&
           last_size(x) > 0 && last_size(x) % 2 == 0 && integer(m, 'H') == last_size(x) / 2 &&
           integer(m, 'E') >= last_size(x);
}

/* An activation that is broadcast would be computed many times over. */
static bool gates_alike(td_match *m)
{
    const td_model_value *a = tensor(m, 'A'), *b = tensor(m, 'B');
    bool alike = is_wide(a) && has_dtype_of(b, a) && a->rank == b->rank;
    for (size_t d = 0; alike && d < a->rank; d++)
        alike = is_same_size(&a->sizes[d], &b->sizes[d]);
    return alike;
}

/* From [batch, groups, length, width], by way of [batch, groups, copies, length, width], to the
 * query's heads. */
static bool repeats_heads(const td_match *m, const char letters[static 3])
{
    const td_model_value *query = tensor(m, 'Q'), *x = tensor(m, letters[0]);
    const td_model_value *expanded = tensor(m, letters[1]), *heads = tensor(m, letters[2]);
    if (!query || !x || !expanded || !heads || query->rank != 4 || x->rank != 4 ||
        expanded->rank != 5 || heads->rank != 4)
        return false;
    for (size_t d = 0; d < 4; d++)
        if (!is_same_size(&x->sizes[d], &expanded->sizes[d < 2 ? d : d + 1]) ||
            (d != 1 && !is_same_size(&x->sizes[d], &heads->sizes[d])))
            return false;
    return fixed_size(x, 1) > 0 && fixed_size(heads, 1) > 0 &&
           fixed_size(heads, 1) == fixed_size(query, 1);
}

static bool shares_heads(td_match *m)
{
    return repeats_heads(m, "KAB") && repeats_heads(m, "VEF");
}

/* L is the result of a layer with a matrix, and a bias for each output or none. */
static bool is_plain_layer(const td_match *m)
{
    const td_model_value *out = tensor(m, 'L'), *weight = tensor(m, 'W'), *bias = tensor(m, 'B');
    return out && last_size(out) > 0 && weight && weight->rank == 2 &&
           (is_a(m, 'B', TD__OPERAND__KIND__NOT_SET) ||
            (bias && bias->rank == 1 && last_size(bias) == last_size(out)));
}

static bool picks_rows(td_match *m)
{
    return is_plain_layer(m) && integer(m, 'D') != INT64_MIN &&
           !is_last_dim(m, 'D', tensor(m, 'L'));
}

static bool scores_classes(td_match *m)
{
    const td_model_value *out = tensor(m, 'L'), *rows = tensor(m, 'A'), *target = tensor(m, 'T');
    return is_plain_layer(m) && is_wide(rows) && rows->dtype == td_compute_dtype(out->dtype) &&
           td_dtype_is_floating(out->dtype) && rows->rank == 2 &&
           last_size(rows) == last_size(out) && target && target->dtype == TD_INT64 &&
           target->rank == 1;
}

/* ---- The table */

#define ATTENTION "scaled_dot_product_attention"

/* An instruction is tried against each row in turn, as the rows before have left it. */
static const fusion fusions[] = {
    {"mul(rsqrt(add(mean(pow(X, 2), [D], true, dtype=null), E)), X)", "rms_norm(X, [N], null, E)",
     normalizes_rows},
    {"mul(rms_norm(X, [N], null, E), W)", "rms_norm(X, [N], W, E)", scales_rows},
    {"rms_norm(X, [N], to(W, 'float32'), E)", "rms_norm(X, [N], W, E)", only_widens},

    {"add(mul(cat([neg(slice(X, A, H, E, 1)), slice(X, B, 0, H, 1)], D), S), mul(X, C))",
     "rotary_embedding(X, C, S)", rotates_halves},

    {"mul(silu(A), B)", "gated_activation(A, B)", gates_alike},
    {"mul(gelu(A, 'none'), B)", "gated_activation(A, B, 'gelu')", gates_alike},
    {"mul(gelu(A, 'tanh'), B)", "gated_activation(A, B, 'gelu_tanh')", gates_alike},

    {ATTENTION "(Q, B:reshape(A:expand(unsqueeze(K, 2), _), _), "
               "F:reshape(E:expand(unsqueeze(V, 2), _), _), M, D, C, scale=S, enable_gqa=_, ...)",
     ATTENTION "(Q, K, V, M, D, C, scale=S, enable_gqa=true, ...)", shares_heads},
    {ATTENTION "(X, to(W, 'float32'), ...)", ATTENTION "(X, W, ...)", only_widens},
    {ATTENTION "(X, K, to(W, 'float32'), ...)", ATTENTION "(X, K, W, ...)", only_widens},

    /* Some models shift the logits, and not the labels. */
    {"slice(L:linear(X, W, B), D, ...)", "linear(slice(X, D, ...), W, B)", picks_rows, 'L'},
    {"cross_entropy(A:reshape?(to?(contiguous?(L:linear(X, W, B)), _), _), T, null, "
     "ignore_index=I, reduction=R, label_smoothing=0)",
     "linear_cross_entropy(X, W, T, B, ignore_index=I, reduction=R)", scores_classes, 'L'},
};

/* ---- The pass */

static bool keeps_modules(const td_match *m, uint32_t module)
{
    for (size_t i = 0; i < m->count; i++) {
        const Td__Instruction *instruction = m->instructions[i];
        if (m->rewriter->uses[instruction->results[0]].begins_module &&
            instruction->module != module)
            return false;
    }
    return true;
}

/* The inner instructions stay until the end, when nothing reads them. Their reads so stand for the
 * replacement's, and the counts stay as they are. */
static Td__Instruction *apply(td_rewriter *r, const fusion *row, Td__Instruction *instruction)
{
    td_match m;
    if (!td_pattern_match(r, row->pattern, instruction, &m) || !row->applies(&m))
        return instruction;
    uint32_t module = row->module ? r->uses[TD_VARIABLE(&m, row->module)->value].producer->module
                                  : instruction->module;
    if (!keeps_modules(&m, module))
        return instruction;
    Td__Instruction *fused = td_pattern_write(&m, row->replacement, module);
    r->uses[fused->results[0]].producer = fused;
    return fused;
}

void td_graph_fuse(td_model *model, td_model_graph *graph, size_t kept_count,
                   const char *const *kept)
{
    TD_CLEANUP(td_rewriter_clear) td_rewriter r;
    td_rewriter_init(&r, model, graph, kept_count, kept);
    td_remove_repeated(&r, false);
    td_remove_unused(&r);

    const Td__Stage before = *r.stage;
    r.stage->n_instructions = 0;
    for (size_t i = 0; i < before.n_instructions; i++) {
        Td__Instruction *instruction = before.instructions[i];
        for (size_t row = 0; row < TD_COUNT(fusions); row++)
            instruction = apply(&r, &fusions[row], instruction);
        TD_MODEL_ADD(model, r.stage, instructions, instruction);
    }
    td_remove_unused(&r);
    /* Only now, since a view with several readers can be part of no pattern. */
    td_remove_repeated(&r, true);
}
