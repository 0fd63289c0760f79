#include "common/memory.h"
#include "tests/unit/place/fixture.h"

static test_model t;
static td_error err;

static void clear(void)
{
    td_model_clear(&t.model);
}

/* Its steps are "SHAPE: CALL", and give the values from v6 on. Before them are a weight v1 [8,8],
 * the inputs v2 [B,S,8] and v3 int64 [B], the batch's size v4, and v5 [B,8], which has a gradient.
 * Without `results`, it returns the last value. */
typedef struct small_model {
    const char *steps[5];
    const char *expected;
    const char *results;
} small_model;

static td_status place_small(const small_model *small, td_pipeline_schedule schedule)
{
    start_model(&t, 1, 1);
    weight(&t, 1, "w", "8 8");
    input(&t, "B S 8");
    input(&t, "int64 B");
    emit(&t, "", "# B", "$size v2 0");
    uint32_t last = emit(&t, "", "B 8", "embedding v3 v1");
    for (size_t i = 0; i < TD_COUNT(small->steps) && small->steps[i]; i++) {
        char *shape = td_pool_text(&t.model.pool, small->steps[i]), *call = strchr(shape, ':');
        *call++ = '\0';
        last = emit(&t, "head", *shape == '?' ? NULL : shape, "%s", call);
    }
    if (small->results)
        returns(&t, "%s", small->results);
    else
        returns(&t, "v%u", last);
    t.options.micro_batches = 4;
    t.options.schedule = schedule;
    return place(&t, &err);
}

static const char *epilogue(void)
{
    /* The first reads the batch's size. */
    return ops_of(&t, t.graph->graph->n_epilogue - 1, t.graph->graph->epilogue + 1);
}

/* With what their epilogues do. */
static const small_model separable[] = {
    {{"B S 8: softmax v2 1"}, ""},
    {{"BS 8: reshape v2 [2 -1 8"}, ""},
    {{"S B 8: transpose v2 0 1", "SB 8: flatten v6 0 1", "S B 8: view v7 [3 -1 v4 8"}, "transpose"},
    {{"?: to v2 float64", "?: softmax v6 -1", "B S 8: to v7 float32"}, ""},
    {{"B 8 8: expand v1 [3 v4 8 8", "B S 8: bmm v2 v6"}, ""},
    {{"int64 B: arange v4", "B 8: index v2 [2 v6 v3"}, ""},
    {{"B S 8: slice v2 0 0 9223372036854775807", "B 8: mean v6 [1 1"}, ""},
    {{"B S: einsum bsd,bd->bs [2 v2 v5"}, ""},
    {{"?: norm v2 2 -1", "B S: cumsum v6 1"}, ""},
    {{"8: sum v5 [1 0"}, "sum"},
    {{"float16: mean v5"}, "sum div to"},
    {{": sum v5", ": div v6 v4"}, "$mul $floordiv sum div"},
};

START_TEST(what_keeps_examples_apart_is_joined)
{
    ASSERT_OK(place_small(&separable[_i], TD_PIPELINE_GPIPE));
    ck_assert_str_eq(epilogue(), separable[_i].expected);
    ck_assert_uint_eq(t.graph->graph->n_joined, 1);
    ck_assert_uint_eq(t.graph->graph->loss, 0);
    ck_assert(t.graph->graph->inputs[1]->batched);
}

static const small_model mixing[] = {
    {{"B S 8: softmax v2 0"}, "softmax in head mixes"},
    {{"B S 8: cumsum v2 dim=-3"}, "cumsum in head mixes"},
    {{"B S 8: flip v2 [2 1 0"}, "flip in head mixes"},
    {{"B S 8: roll v2 [1 1"}, "roll in head mixes"},
    {{"int64 B: sort v3"}, "sort in head mixes"},
    {{"B 8: pad v5 [4 0 0 1 -1"}, "pad in head mixes"},
    {{"B 8: tril v5"}, "tril in head mixes"},
    {{"B 8: slice v5 0 0 5"}, "slice in head mixes"},
    {{"8: select v5 0 0"}, "select in head mixes"},
    {{"2B 8: cat [2 v5 v5"}, "cat in head mixes"},
    {{"B 8: index v5 [1 v3"}, "index in head mixes"},
    {{"B 8: index_select v5 0 v3"}, "index_select in head mixes"},
    {{"B 8: index_fill v5 1 v3 0"}, "index_fill in head mixes"},
    {{"8 B: t v5", "B B: mm v5 v6"}, "mm in head mixes"},
    {{"8 B: reshape v5 [2 8 -1"}, "reshape in head mixes"},
    {{"B 8: einsum bd,cd->bd [2 v5 v5"}, "einsum in head mixes"},
    {{"S B 8: transpose v2 0 1", "S B 8: scaled_dot_product_attention v6 v6 v6"},
     "attention in head mixes"},
    {{"S B 8: transpose v2 0 1", "SB 8: flatten v6 0 1"}, "cannot be joined"},
    {{"B 1: sum v5 [1 1 true", ": mse_loss v6 v3"}, "mse_loss in head mixes"},
    {{"8: mean v5 [1 0", "B 8: sub v5 v6"}, "mean in head needs the whole batch"},
    {{"B 8: div v5 v4"}, "div in head depends on the size of the batch"},
    {{"int64 B: arange v4", ": cross_entropy v5 v6"}, "positions in the batch"},
    {{"B 8: slice v1 0 0 v4", "B 8: add v5 v6"}, "slice in head needs the whole batch"},
    {{"?: norm v2 2 -1", "B S: cumsum v6 -2"}, "cumsum in head mixes"},
    {{"B 8: some_new_op v5"}, "some_new_op in head is not known"},
};

START_TEST(what_mixes_examples_is_refused)
{
    ASSERT_FAILS(place_small(&mixing[_i], TD_PIPELINE_AUTO), TD_UNSUPPORTED, mixing[_i].expected);
}

static const small_model with_loss[] = {
    {{": cross_entropy v5 v3"}, "sum sum eq masked_fill div"},
    {{": cross_entropy v5 v3", ": exp v6"},
     "sum sum eq masked_fill div exp",
     "{2 loss=v7 logits=v5"},
    {{": mse_loss v5 v5", ": mean v2", ": mul v7 3", ": add v6 v8"}, "sum div"},
    {{": mean v5", ": sum v1", ": add v6 v7"}, "sum div"},
};

START_TEST(one_sum_is_the_loss_of_1f1b)
{
    ASSERT_OK(place_small(&with_loss[_i], TD_PIPELINE_AUTO));
    ck_assert_str_eq(epilogue(), with_loss[_i].expected);
    ck_assert_uint_eq(t.graph->graph->loss, t.graph->graph->joined[_i == 1]);
    ck_assert_int_eq(t.placement.schedule, TD_PIPELINE_1F1B);
    ck_assert_uint_eq(t.placement.warning_count, _i == 1);
}

static const small_model without_loss[] = {
    {{"B 8: relu v5"}, "does not return its own loss"},
    {{": mean v5"}, "does not return its own loss", "v5 v6"},
    {{": mean v5", ": sum v5", ": add v6 v7"}, "one sum or mean"},
    {{": mean v5", ": mul v6 v6", ": sum v1", ": add v7 v8"}, "one sum or mean"},
    {{": mean v5", "8 8: exp v1"}, "another result", "{2 loss=v6 scale=v7"},
};

START_TEST(other_models_fall_back_to_gpipe)
{
    ASSERT_OK(place_small(&without_loss[_i], TD_PIPELINE_AUTO));
    ck_assert_uint_eq(t.graph->graph->loss, 0);
    ck_assert_int_eq(t.placement.schedule, TD_PIPELINE_GPIPE);
    clear();
    ASSERT_FAILS(place_small(&without_loss[_i], TD_PIPELINE_1F1B), TD_UNSUPPORTED,
                 without_loss[_i].expected);
}

START_TEST(a_part_has_rows_enough)
{
    static const small_model models[] = {
        {{"B 8: relu v5"}},
        {{"B 8: squeeze v5"}},
        {{"B 8: batch_norm v5 null null null null true"}},
    };
    ASSERT_OK(place_small(&models[_i], TD_PIPELINE_AUTO));
    ck_assert_uint_eq(t.graph->graph->least_rows, _i ? 2 : 1);
    ck_assert_uint_eq(t.placement.warning_count, _i == 2);
}

START_TEST(the_batch_is_dynamic_and_first)
{
    start_model(&t, 0, 1);
    input(&t, _i ? "B 8" : "4 S");
    returns(&t, "v%u", input(&t, _i ? "2 B" : "4"));
    t.options.micro_batches = 2;
    ASSERT_FAILS(place(&t, &err), TD_UNSUPPORTED,
                 _i ? "input x depends on the batch" : "dynamic_shapes");
}

START_TEST(only_batch_norm_may_update_a_buffer)
{
    start_model(&t, 1, 1);
    weight(&t, 1, _i ? "calls" : "norm.num_batches_tracked", "");
    uint32_t x = input(&t, "B 8");
    returns(&t, "v%u", emit(&t, "", "B 8", "batch_norm v%u null null null null true", x));
    update(&t, 1, emit(&t, "", "", "add v1 1"));
    t.options.micro_batches = 2;
    if (_i)
        ASSERT_FAILS(place(&t, &err), TD_UNSUPPORTED, "updates the buffer calls");
    else
        ASSERT_OK(place(&t, &err));
}

Suite *micro_batches_suite(void)
{
    Suite *suite = suite_create("micro_batches");
    TCase *cases = tcase_create("micro_batches");
    tcase_add_checked_fixture(cases, NULL, clear);
    tcase_add_loop_test(cases, what_keeps_examples_apart_is_joined, 0, TD_COUNT(separable));
    tcase_add_loop_test(cases, what_mixes_examples_is_refused, 0, TD_COUNT(mixing));
    tcase_add_loop_test(cases, one_sum_is_the_loss_of_1f1b, 0, TD_COUNT(with_loss));
    tcase_add_loop_test(cases, other_models_fall_back_to_gpipe, 0, TD_COUNT(without_loss));
    tcase_add_loop_test(cases, a_part_has_rows_enough, 0, 3);
    tcase_add_loop_test(cases, the_batch_is_dynamic_and_first, 0, 2);
    tcase_add_loop_test(cases, only_batch_norm_may_update_a_buffer, 0, 2);
    suite_add_tcase(suite, cases);
    return suite;
}
