/* Graphs whose ops, operands and shapes do not fit together are refused, or placed by the rules. */
#include "common/memory.h"
#include "tests/unit/place/fixture.h"

enum {
    WEIGHTS = 6
};

static const char *const ops[] = {
    "$size",   "$mul",    "$require",   "$choose",   "add",           "add",
    "add",     "arange",  "batch_norm", "cat",       "cross_entropy", "einsum",
    "expand",  "gather",  "index",      "index_put", "layer_norm",    "linear",
    "linear",  "lstm",    "mean",       "mse_loss",  "pad",           "repeat_interleave",
    "reshape", "scatter", "slice",      "softmax",   "squeeze",       "sum",
    "t",       "zeros",
};
static const char *const shapes[] = {
    "B 8",  "B 8", "B 8", "B",   "int64 B", "bool B", "S B 8",
    "BS 8", "8 8", "",    "# B", "0 B",     "-3B",    NULL,
};
static const char *const constants[] = {
    "0",
    "1",
    "-1",
    "-9223372036854775808",
    "9223372036854775807",
    "null",
    "true",
    "[1 0",
    "[0",
    "b...,.->",
    "dim=1",
};
static const char *const modules[] = {"", "a", "a.0", "a.0.b", "a.1", "0.1.2.3.4.5", "..", "a."};

#define ANY(array) (array)[(size_t)rand_r(seed) % TD_COUNT(array)]

static uint32_t any_value(const test_model *t, unsigned *seed)
{
    return 1 + (uint32_t)rand_r(seed) % (t->graph->graph->value_count - 1);
}

static void add_graph(test_model *t, unsigned *seed)
{
    input(t, "B 8");
    input(t, "int64 B");
    for (int left = rand_r(seed) % 12; left > 0; left--) {
        char call[200];
        int length = sprintf(call, "%s", ANY(ops));
        for (int count = rand_r(seed) % 4; count > 0; count--)
            length += rand_r(seed) % 3 ? sprintf(call + length, " %sv%u",
                                                 rand_r(seed) % 4 ? "" : "[1 ", any_value(t, seed))
                                       : sprintf(call + length, " %s", ANY(constants));
        const char *module = ANY(modules);
        emit(t, module, ANY(shapes), "%s", call);
    }
    if (rand_r(seed) % 4 == 0)
        update(t, 1, any_value(t, seed));
    returns(t, "v%u v%u", any_value(t, seed), t->graph->graph->value_count - 1);
}

START_TEST(random_graphs_are_placed_or_refused)
{
    unsigned state = 1, *seed = &state, placed = 0;
    for (int round = 0; round < 20000; round++) {
        test_model t;
        td_error err;
        start_model(&t, WEIGHTS, 1 + (size_t)round % 3);
        for (uint32_t i = 1; i <= WEIGHTS; i++)
            weight(&t, i, "num_batches_tracked", i % 2 ? "80 80" : "8");
        add_graph(&t, seed);
        if (round % 5 == 0) {
            start_graph(&t, TD__GRAPH__MODE__TRAIN);
            add_graph(&t, seed);
        }
        t.options.micro_batches = round % 2 ? 3 : 0;
        t.options.recompute = true;
        t.options.free_bytes = round % 7 ? NULL : (uint64_t[]){30000, 100, 60000};
        t.options.split_at = (const char *[]){ANY(modules), "a.1"};
        t.options.split_count = round % 11 ? 0 : t.options.worker_count - 1;
        placed += place(&t, &err) == TD_OK;
        td_model_clear(&t.model);
    }
    ck_assert_uint_gt(placed, 2000);
}

Suite *hostile_suite(void)
{
    Suite *suite = suite_create("hostile");
    TCase *cases = tcase_create("hostile");
    tcase_set_timeout(cases, 100);
    tcase_add_test(cases, random_graphs_are_placed_or_refused);
    suite_add_tcase(suite, cases);
    return suite;
}
