/* Recurrent layers, and their cells, which take a single step. */
#include <inttypes.h>

#include "daemon/ops/layers/layers.h"

/* What one direction of one layer has. The last three may be NULL. */
typedef struct cell_weights {
    td_tensor *input, *hidden, *input_bias, *hidden_bias, *projection;
} cell_weights;

/* Replaces the state by the next. `gates` is the input's share of the gates, with its bias. */
typedef void cell_step(td_scope *s, const cell_weights *w, td_tensor *gates, td_tensor **state);

typedef struct cell_kind {
    cell_step *step;
    int64_t gates;
    bool has_cell;   /* a second state, after the hidden one */
    bool keeps_bias; /* the step adds `hidden_bias` itself, so it cannot join the input's */
} cell_kind;

enum {
    MAX_STATES = 2
};

static size_t states_of(const cell_kind *kind)
{
    return kind->has_cell ? 2 : 1;
}

static void tanh_step(td_scope *s, const cell_weights *w, td_tensor *gates, td_tensor **state)
{
    state[0] = td_do(s, "tanh", td_product(s, state[0], w->hidden, gates, true));
}

static void relu_step(td_scope *s, const cell_weights *w, td_tensor *gates, td_tensor **state)
{
    state[0] = td_do(s, "relu", td_product(s, state[0], w->hidden, gates, true));
}

static void lstm_step(td_scope *s, const cell_weights *w, td_tensor *gates, td_tensor **state)
{
    int64_t size = state[1]->shape[1];
    td_results gate = td_do_all(s, "split", td_product(s, state[0], w->hidden, gates, true),
                                TD_INTS(size, size, size, size), 1);
    td_tensor *kept = td_mul(s, td_do(s, "sigmoid", gate.at[1]), state[1]);
    state[1] =
        td_do(s, "addcmul", kept, td_do(s, "sigmoid", gate.at[0]), td_do(s, "tanh", gate.at[2]));
    state[0] = td_mul(s, td_do(s, "sigmoid", gate.at[3]), td_do(s, "tanh", state[1]));
    if (w->projection)
        state[0] = td_product(s, state[0], w->projection, NULL, true);
}

static void gru_step(td_scope *s, const cell_weights *w, td_tensor *gates, td_tensor **state)
{
    int64_t size = state[0]->shape[1];
    td_arg thirds = TD_INTS(size, size, size);
    td_results x = td_do_all(s, "split", gates, thirds, 1);
    td_results h =
        td_do_all(s, "split", td_product(s, state[0], w->hidden, w->hidden_bias, true), thirds, 1);
    td_tensor *reset = td_do(s, "sigmoid", td_add(s, x.at[0], h.at[0]));
    td_tensor *update = td_do(s, "sigmoid", td_add(s, x.at[1], h.at[1]));
    td_tensor *candidate = td_do(s, "tanh", td_do(s, "addcmul", x.at[2], reset, h.at[2]));
    state[0] = td_do(s, "addcmul", candidate, update, td_sub(s, state[0], candidate));
}

static const cell_kind tanh_kind = {tanh_step, 1}, relu_kind = {relu_step, 1};
static const cell_kind lstm_kind = {lstm_step, 4, .has_cell = true};
static const cell_kind gru_kind = {gru_step, 3, .keeps_bias = true};

/* A tensor that must have this shape and dtype, in the dtype that is computed in. */
static td_tensor *checked(td_scope *s, const char *what, td_tensor *x, td_dtype dtype, td_arg shape)
{
    if (!x)
        return NULL;
    TD_REQUIRE(s, td_has_shape(x, shape), "%s has shape %s, but must have %s", what, TD_SHAPE(x),
               td_shape_text(shape.count, shape.ints).text);
    TD_REQUIRE(s, x->dtype == dtype, "%s is %s, but input is %s", what, td_dtype_name(x->dtype),
               td_dtype_name(dtype));
    return td_widen(s, x);
}

/* Fills `state` from `hx`, whose tensors have the `leading` sizes and then one of their own. */
static bool read_state(td_scope *s, const cell_kind *kind, const td_arg *hx, td_dtype dtype,
                       td_shape leading, td_tensor *state[MAX_STATES])
{
    td_tensor *const *given;
    size_t count = td_arg_tensors(hx, &given);
    if (!TD_CHECK(s, count == states_of(kind), "hx must be %zu tensors, not %zu", states_of(kind),
                  count))
        return false;
    for (size_t i = 0; i < count; i++) {
        leading.sizes[leading.rank] = td_size_from_end(given[i], -1);
        state[i] =
            checked(s, "hx", given[i], dtype, td_ints((size_t)leading.rank + 1, leading.sizes));
    }
    return td_check_floating(s, "input", dtype);
}

/* Checks the weights against the input's features and the state, and widens them. */
static void read_weights(td_scope *s, const cell_kind *kind, cell_weights *w, td_dtype dtype,
                         const td_tensor *input, td_tensor *const *state)
{
    int64_t output = td_size_from_end(state[0], -1);
    int64_t size = td_size_from_end(state[states_of(kind) - 1], -1);
    int64_t rows = td_times(kind->gates, size);
    (void)TD_CHECK(s, w->projection || output == size,
                   "hx has sizes %" PRId64 " and %" PRId64 ", but there is no projection", output,
                   size);
    w->input = checked(s, "w_ih", w->input, dtype, TD_INTS(rows, td_size_from_end(input, -1)));
    w->hidden = checked(s, "w_hh", w->hidden, dtype, TD_INTS(rows, output));
    w->input_bias = checked(s, "b_ih", w->input_bias, dtype, TD_INTS(rows));
    w->hidden_bias = checked(s, "b_hh", w->hidden_bias, dtype, TD_INTS(rows));
    w->projection = checked(s, "w_hr", w->projection, dtype, TD_INTS(output, size));
}

static td_tensor *input_gates(td_scope *s, const cell_kind *kind, const cell_weights *w,
                              td_tensor *input)
{
    td_tensor *bias = w->input_bias;
    if (w->hidden_bias && !kind->keeps_bias)
        bias = bias ? td_add(s, bias, w->hidden_bias) : w->hidden_bias;
    return td_do(s, "linear", input, w->input, bias);
}

static td_tensor *cell(td_scope *s, td_application *app)
{
    const cell_kind *kind = app->op->data;
    const td_arg *a = app->args;
    td_tensor *input = a[0].tensor, *state[MAX_STATES];
    TD_REQUIRE(s, input->rank == 2, "input has shape %s, but must be [batch,features]",
               TD_SHAPE(input));
    if (!read_state(s, kind, &a[1], input->dtype, (td_shape){1, {input->shape[0]}}, state))
        return NULL;
    cell_weights w = {a[2].tensor, a[3].tensor, a[4].tensor, a[5].tensor};
    read_weights(s, kind, &w, input->dtype, input, state);
    kind->step(s, &w, input_gates(s, kind, &w, td_widen(s, input)), state);
    for (size_t i = 0; i < states_of(kind); i++)
        td_yield(s, app, td_cast(s, state[i], input->dtype));
    return NULL;
}

/* The parameters of the layers. */
enum {
    INPUT,
    HX,
    PARAMS,
    HAS_BIASES,
    LAYERS,
    DROPOUT,
    TRAIN,
    BIDIRECTIONAL,
    BATCH_FIRST,
    SEED,
};

/* A call of a layer. It has a run for each direction of each layer. */
typedef struct recurrence {
    const cell_kind *kind;
    const td_arg *args;
    size_t directions, runs, params_per_run;
    td_tensor *initial[MAX_STATES];
    td_tensor **final[MAX_STATES]; /* of each run */
} recurrence;

/* Steps through [time,batch,features], and gives the hidden state at each time. */
static td_tensor *run_steps(td_scope *s, const cell_kind *kind, const cell_weights *w,
                            td_tensor *input, bool reverse, td_tensor **state)
{
    td_results gates = td_do_all(s, "unbind", input_gates(s, kind, w, input));
    td_tensor **outputs = td_scope_allocate(s, gates.count, sizeof(td_tensor *));
    size_t done = 0;
    for (; done < gates.count && !td_failed(s); done++) {
        size_t time = reverse ? gates.count - 1 - done : done;
        td_mark mark = td_scope_mark(s);
        kind->step(s, w, gates.at[time], state);
        td_scope_release(s, mark, states_of(kind), state);
        outputs[time] = state[0];
    }
    return td_do(s, "stack", td_tensors(done, outputs));
}

static td_tensor *run_direction(td_scope *s, const recurrence *r, size_t run, td_tensor *input)
{
    const cell_kind *kind = r->kind;
    td_tensor *const *params = r->args[PARAMS].tensors + run * r->params_per_run;
    bool biased = r->args[HAS_BIASES].integer;
    cell_weights w = {params[0], params[1], biased ? params[2] : NULL, biased ? params[3] : NULL,
                      r->params_per_run % 2 ? params[r->params_per_run - 1] : NULL};
    td_mark mark = td_scope_mark(s);
    td_tensor *kept[1 + MAX_STATES], **state = kept + 1;
    for (size_t i = 0; i < states_of(kind); i++)
        state[i] = td_do(s, "select", r->initial[i], 0, (int64_t)run);
    read_weights(s, kind, &w, r->args[INPUT].tensor->dtype, input, state);
    kept[0] = run_steps(s, kind, &w, input, run % r->directions == 1, state);
    td_scope_release(s, mark, 1 + states_of(kind), kept);
    for (size_t i = 0; i < states_of(kind); i++)
        r->final[i][run] = state[i];
    return kept[0];
}

static td_tensor *run_layer(td_scope *s, const recurrence *r, size_t layer, td_tensor *x)
{
    const td_arg *a = r->args;
    if (layer > 0) {
        /* An odd multiplier keeps the layers' seeds away from those that users count through. */
        uint64_t seed = (uint64_t)a[SEED].integer ^ (layer * UINT64_C(0x9e3779b97f4a7c15) >> 1);
        x = td_do(s, "dropout", x, a[DROPOUT], a[TRAIN],
                  TD_KEY("seed", a[SEED].kind == TD_ARG_NONE ? TD_NONE : td_int((int64_t)seed)));
    }
    td_tensor *forward = run_direction(s, r, layer * r->directions, x);
    if (r->directions == 1)
        return forward;
    return td_do(s, "cat", TD_TENSORS(forward, run_direction(s, r, 2 * layer + 1, x)), 2);
}

static bool count_runs(td_scope *s, recurrence *r)
{
    const td_arg *a = r->args;
    size_t count = a[PARAMS].count, least = a[HAS_BIASES].integer ? 4 : 2;
    if (!TD_CHECK(s, a[LAYERS].integer > 0, "num_layers is %" PRId64 ", but must be positive",
                  a[LAYERS].integer))
        return false;
    r->directions = a[BIDIRECTIONAL].integer ? 2 : 1;
    r->runs = (size_t)a[LAYERS].integer * r->directions;
    r->params_per_run = count / r->runs;
    bool projects = r->kind->has_cell && r->params_per_run == least + 1;
    return TD_CHECK(s, count % r->runs == 0 && (r->params_per_run == least || projects),
                    "params has %zu tensors, but needs %zu for each of %zu layers and directions",
                    count, least, r->runs);
}

static td_tensor *recur(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    recurrence r = {app->op->data, a};
    td_tensor *input = a[INPUT].tensor;
    int time = a[BATCH_FIRST].integer ? 1 : 0;
    TD_REQUIRE(s, input->rank == 3 && input->shape[time] > 0,
               "input has shape %s, but must be [%s,features] with at least one time",
               TD_SHAPE(input), time ? "batch,time" : "time,batch");
    TD_REQUIRE(s, a[DROPOUT].real >= 0 && a[DROPOUT].real <= 1, "dropout %g is not between 0 and 1",
               a[DROPOUT].real);
    if (!count_runs(s, &r) ||
        !read_state(s, r.kind, &a[HX], input->dtype,
                    (td_shape){2, {(int64_t)r.runs, input->shape[1 - time]}}, r.initial))
        return NULL;
    for (size_t i = 0; i < states_of(r.kind); i++)
        r.final[i] = td_scope_allocate(s, r.runs, sizeof(td_tensor *));

    td_tensor *x = td_swapped(s, td_widen(s, input), 0, time);
    for (size_t layer = 0; layer < r.runs / r.directions; layer++)
        x = run_layer(s, &r, layer, x);
    td_yield(s, app, td_cast(s, td_swapped(s, x, 0, time), input->dtype));
    for (size_t i = 0; i < states_of(r.kind); i++)
        td_yield(s, app,
                 td_cast(s, td_do(s, "stack", td_tensors(r.runs, r.final[i])), input->dtype));
    return NULL;
}

#define LAYER(hx)                                                                  \
    "(Tensor input, " hx " hx, Tensor[] params, bool has_biases, int num_layers, " \
    "float dropout, bool train, bool bidirectional, bool batch_first, *, int? seed=None) -> "
#define SIMPLE_LAYER(kind)                                                                      \
    .schema = LAYER("Tensor") "(Tensor output, Tensor h_n)", .compose = recur, .data = &(kind), \
    .random = true
#define CELL_WEIGHTS "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None"
#define CELL(hx) "(Tensor input, " hx " hx, " CELL_WEIGHTS ") -> "
#define SIMPLE_CELL(kind) .schema = CELL("Tensor") "Tensor", .compose = cell, .data = &(kind)

static const td_op ops[] = {
    {.name = "lstm",
     .schema = LAYER("Tensor[]") "(Tensor output, Tensor h_n, Tensor c_n)",
     .summary = "Runs LSTM layers over a sequence. For each layer and direction, params has w_ih "
                "and w_hh, then any biases b_ih and b_hh, then any projection w_hr.",
     .compose = recur,
     .data = &lstm_kind,
     .random = true,
     .samples = "f[3,2,1] f[1,2,2],f[1,2,2] f[8,1],f[8,2],f[8],f[8] true 1 0 false false false;"
                "f[1,2,1] f[2,1,1],f[2,1,2] f[8,1],f[8,1],f[1,2],f[8,1],f[8,1],f[1,2] false 1 0 "
                "false true true"},
    {.name = "gru",
     .summary = "Runs GRU layers over a sequence. params is as for lstm, without projections.",
     SIMPLE_LAYER(gru_kind),
     .samples =
         "f[3,2,1] f[1,2,2] f[6,1],f[6,2],f[6],f[6] true 1 0 false false false;"
         "f[2,3,1] f[2,3,1] f[3,1],f[3,1],f[3,1],f[3,1] false 2 0.5 true false false seed=1"},
    {.name = "rnn_tanh",
     .summary = "Runs Elman layers with tanh over a sequence. params is as for gru.",
     SIMPLE_LAYER(tanh_kind),
     .samples = "f[3,2,1] f[1,2,2] f[2,1],f[2,2],f[2],f[2] true 1 0 false false false"},
    {.name = "rnn_relu",
     .summary = "Runs Elman layers with relu over a sequence. params is as for gru.",
     SIMPLE_LAYER(relu_kind),
     .samples = "f[2,2,1] f[2,2,1] f[1,1],f[1,1],f[1,1],f[1,1] false 1 0 false true true;"
                "f[2,0,1] f[1,0,1] f[1,1],f[1,1] false 1 0 false false false"},
    {.name = "lstm_cell",
     .schema = CELL("Tensor[]") "(Tensor h, Tensor c)",
     .summary = "One step of an LSTM, from the hidden and cell states in hx.",
     .compose = cell,
     .data = &lstm_kind,
     .samples = "f[2,3] f[2,2],f[2,2] f[8,3] f[8,2] f[8] f[8]; f[1,1] f[1,1],f[1,1] f[4,1] f[4,1]"},
    {.name = "gru_cell",
     .summary = "One step of a GRU.",
     SIMPLE_CELL(gru_kind),
     .samples = "f[2,3] f[2,2] f[6,3] f[6,2] f[6] f[6]; f[1,1] f[1,1] f[3,1] f[3,1]"},
    {.name = "rnn_tanh_cell",
     .summary = "One step of an Elman layer with tanh.",
     SIMPLE_CELL(tanh_kind),
     .samples = "f[2,3] f[2,2] f[2,3] f[2,2] b_hh=f[2]"},
    {.name = "rnn_relu_cell",
     .summary = "One step of an Elman layer with relu.",
     SIMPLE_CELL(relu_kind),
     .samples = "f[2,3] f[2,2] f[2,3] f[2,2] f[2]"},
};

TD_OP_TABLE(recurrent, "Layers", ops);
