#include "tests/unit/ops/shapes/cases.h"

Suite *suite_of(const char *name, const TTest *const *tests)
{
    Suite *suite = suite_create(name);
    TCase *all = test_case_new(name);
    for (; *tests; tests++)
        tcase_add_test(all, *tests);
    suite_add_tcase(suite, all);
    return suite;
}

double *elements_with_threads(const char *call, size_t threads, int64_t count)
{
    td_error err;
    td_runtime *usual = test_runtime;
    td_runtime_options options = {threads, 1 << 28, 1 << 28, .cuda_module = test_cuda_module()};
    ASSERT_OK(td_runtime_new(&options, &test_runtime, &err));
    td_tensor *result = run_call(call);
    ck_assert_int_eq(result->count, count);
    double *elements = TD_NEW_ARRAY(double, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        elements[i] = element_at(result, i);
    td_tensor_unref(result);
    td_runtime_free(test_runtime);
    test_runtime = usual;
    return elements;
}

void expect_same_for_any_threads(const char *call, int64_t count)
{
    TD_AUTO_FREE double *one = elements_with_threads(call, 1, count);
    TD_AUTO_FREE double *several = elements_with_threads(call, 5, count);
    int64_t same = 0;
    while (same < count && one[same] == several[same])
        same++;
    ck_assert_msg(same == count, "%s: element %ld depends on the threads", call, (long)same);
}

void td_test_suites(SRunner *runner)
{
    srunner_add_suite(runner, shapes_suite());
    srunner_add_suite(runner, indexing_suite());
    srunner_add_suite(runner, advanced_indexing_suite());
    srunner_add_suite(runner, sorting_suite());
    srunner_add_suite(runner, creation_suite());
    srunner_add_suite(runner, random_suite());
    srunner_add_suite(runner, optimizers_suite());
    srunner_add_suite(runner, extremes_suite());
}
