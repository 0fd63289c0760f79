/* Products, layers and losses. */
#include <dirent.h>

#include "daemon/ops/blas.h"
#include "tests/unit/ops/layers/tables.h"

static const call_tables *const tables[] = {
    &products_tables,    &layers_tables,     &windows_tables,   &losses_tables,
    &activations_tables, &resampling_tables, &sequences_tables, &volumes_tables};

START_TEST(calls_give_pytorchs_values)
{
    for (size_t i = 0; i < tables[_i]->known_count; i++) {
        const known_call *row = &tables[_i]->known[i];
        expect_results(row->call, row->results);
        if (row->gradients)
            expect_gradients(row->call, row->gradients);
    }
}

START_TEST(bad_calls_name_their_cause)
{
    for (size_t i = 0; i < tables[_i]->bad_count; i++)
        expect_error(tables[_i]->bad[i].call, TD_INVALID, tables[_i]->bad[i].message);
}

START_TEST(deprecated_arguments_are_unsupported)
{
    expect_error("mse_loss f[2] f[2] true", TD_UNSUPPORTED, "use reduction=");
    expect_error("cross_entropy f[1,2] [0] reduce=false", TD_UNSUPPORTED, "use reduction=");
}

START_TEST(huge_results_are_over_the_limit)
{
    expect_error("matmul f[4000000000,0] f[0,4000000000]", TD_LIMIT, "[4000000000,4000000000]");
    expect_error("conv2d f[1,2,2] f[1,1,1,1] padding=1000000000", TD_LIMIT, "2000000002");
    expect_error("adaptive_avg_pool2d f[1,2,2] 1000000000", TD_LIMIT, "1000000000");
    expect_error("interpolate f[1,1,2,2] 1000000000 mode=bilinear", TD_LIMIT, "1000000000");
    expect_error("conv3d f[1,2,2,2] f[1,1,1,1,1] padding=1000000000", TD_LIMIT, "2000000002");
    expect_error("unfold f[1,2,2] 1 padding=1000000000", TD_LIMIT, "2000000002");
    expect_error("rnn_tanh f[65537,1,1] f[1,1,1] f[1,1],f[1,1] false 1 0 false false false",
                 TD_LIMIT, "65536");
    expect_error("einsum abcdefg,hijklm f[1,1,1,1,1,1,1] f[1,1,1,1,1,1]", TD_LIMIT, "12");
}

/* PyTorch gives an index outside the image here, and writes the gradient there. */
START_TEST(a_dilated_window_can_miss_the_image)
{
    const char *call = "max_pool2d float32:[[[1,2],[3,4]]] 2 1 1 3 return_indices=true";
    expect_results(call, "float32:[[[-inf]]] int64:[[[-1]]]");
    expect_gradients(call, "float32:[[[0,0],[0,0]]]");
    expect_results("max_pool3d float32:[[[[1]],[[2]]]] [2,1,1] 1 [1,0,0] 3 return_indices=true",
                   "float32:[[[[-inf]]]] int64:[[[[-1]]]]");
}

START_TEST(feature_dropout_treats_a_channel_as_one)
{
    TD_AUTO_TENSOR td_tensor *x = run_call("feature_dropout P[4,50,3] 0.75 seed=3");
    TD_AUTO_TENSOR td_tensor *input = run_call("clone P[4,50,3]");
    int kept = 0;
    for (int64_t i = 0; i < x->count; i++) {
        bool keeps = element_at(x, i - i % 3) != 0;
        ck_assert_double_eq(element_at(x, i), keeps ? 4 * element_at(input, i) : 0);
        kept += keeps;
    }
    ck_assert(kept > 3 * 25 && kept < 3 * 75);
}

/* Each of three layers passes its input on, so only what both dropouts keep is left, times 4. */
START_TEST(each_recurrent_layer_drops_other_elements)
{
    const char *call =
        "rnn_relu P[400,1,1] F[3,1,1] float32:[[1]],float32:[[0]],float32:[[1]],"
        "float32:[[0]],float32:[[1]],float32:[[0]] false 3 0.5 true false false seed=5";
    TD_AUTO_TENSOR td_tensor *x = run_call(call);
    TD_AUTO_TENSOR td_tensor *again = run_call(call);
    TD_AUTO_TENSOR td_tensor *input = run_call("clone P[400]");
    int kept = 0;
    for (int64_t i = 0; i < x->count; i++) {
        bool keeps = element_at(again, i) != 0;
        ck_assert_double_eq(element_at(x, i), keeps ? 4 * element_at(input, i) : 0);
        kept += keeps;
    }
    ck_assert(kept > 60 && kept < 140);
}

static int thread_count(void)
{
    DIR *tasks = opendir("/proc/self/task");
    ck_assert_ptr_nonnull(tasks);
    int count = 0;
    for (const struct dirent *entry = readdir(tasks); entry; entry = readdir(tasks))
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

START_TEST(blas_is_loaded_and_starts_no_threads)
{
    td_blas_core core = td_blas_core_in_use();
    ck_assert_msg(!strstr(core.name, "plain loops"), "%s", core.name);
    test_device = TD_HOST; /* a GPU's driver starts threads of its own */
    /* OpenBLAS stops its threads at a fork, and would start them again for a product this large. */
    int before = thread_count();
    td_tensor_unref(run_call("mm float64:[200,200]{?} float64:[200,200]{?}"));
    ck_assert_int_eq(thread_count(), before);
}

void td_test_suites(SRunner *runner)
{
    Suite *suite = suite_create("layers");
    TCase *calls = test_case_new("calls");
    tcase_add_loop_test(calls, calls_give_pytorchs_values, 0, TD_COUNT(tables));
    tcase_add_loop_test(calls, bad_calls_name_their_cause, 0, TD_COUNT(tables));
    tcase_add_test(calls, deprecated_arguments_are_unsupported);
    tcase_add_test(calls, huge_results_are_over_the_limit);
    tcase_add_test(calls, a_dilated_window_can_miss_the_image);
    tcase_add_test(calls, feature_dropout_treats_a_channel_as_one);
    tcase_add_test(calls, each_recurrent_layer_drops_other_elements);
    tcase_add_test(calls, blas_is_loaded_and_starts_no_threads);
    suite_add_tcase(suite, calls);
    suite_add_tcase(suite, fused_attention());
    suite_add_tcase(suite, large_calls());
    suite_add_tcase(suite, direct_kernels());
    srunner_add_suite(runner, suite);
}
