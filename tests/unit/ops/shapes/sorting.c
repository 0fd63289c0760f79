#include <math.h>

#include "daemon/ops/scope.h"
#include "tests/unit/ops/shapes/cases.h"

START_TEST(nan_is_largest_and_ties_keep_their_order)
{
    expect_results("sort [nan,1,-inf,inf,1,nan]",
                   "float32:[-inf,1,1,inf,nan,nan] int64:[2,1,4,3,0,5]");
    expect_results("argsort [nan,1,-inf,inf,1,nan] descending=true", "int64:[0,5,3,1,4,2]");
    expect_results("argsort [0.0,-0.0,0.0,-1e-40]", "int64:[3,0,1,2]");
    expect_results("argsort [9223372036854775807,9223372036854775806,-9223372036854775807]",
                   "int64:[2,1,0]");
    expect_results("argsort [[true,false],[false,false]] 0", "int64:[[1,0],[0,1]]");
    expect_results("topk [1,5,nan,5] 3", "float32:[nan,5,5] int64:[2,1,3]");
    expect_results("topk [[4,1],[2,3]] 1 0 false", "int64:[[2,1]] int64:[[1,0]]");
    expect_results("topk float16:2 1", "float16:2 int64:0");
    expect_gradients("topk float32:[1,3,2] 2", "float32:[0,1,1]");
    expect_error("topk f[2,3] 4", TD_INVALID, "k 4 is out of range for dim 1, whose size is 3");
}
END_TEST

static bool comes_before(double a, int64_t a_at, double b, int64_t b_at)
{
    if (a == b || (isnan(a) && isnan(b)))
        return a_at < b_at;
    return a < b || isnan(b);
}

/* Rows long enough for the radix sort, and enough of them for several threads. */
START_TEST(long_rows_are_in_order)
{
    enum {
        ROWS = 24,
        LENGTH = 1100,
    };
    static const double special[] = {NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-300, -1e300};
    td_error err;
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *x = td_do(&s, "randn", ROWS, LENGTH, TD_KEY("seed", 1), TD_KEY("dtype", "float64"));
    ASSERT_OK(s.status);
    double *values = x->data;
    for (size_t i = 0; i < (size_t)x->count; i += 5)
        values[i] = special[i % TD_COUNT(special)];
    td_tensor *all = td_do(&s, "argsort", x);
    td_tensor *few = td_do_all(&s, "topk", x, 50, -1, td_bool(false)).at[1];
    ASSERT_OK(s.status);

    int64_t faults = 0;
    for (int64_t row = 0; row < ROWS; row++, values += LENGTH) {
        const int64_t *at = (const int64_t *)all->data + row * LENGTH;
        for (int64_t i = 1; i < LENGTH; i++)
            faults += !comes_before(values[at[i - 1]], at[i - 1], values[at[i]], at[i]);
        for (int64_t i = 0; i < 50; i++)
            faults += element_at(few, row * 50 + i) != (double)at[i];
    }
    ck_assert_int_eq(faults, 0);
    ASSERT_OK(td_scope_close(&s));
}
END_TEST

Suite *sorting_suite(void)
{
    return SUITE_OF("sorting", nan_is_largest_and_ties_keep_their_order, long_rows_are_in_order);
}
