/* What every Check program shares. */
#pragma once

#include <check.h>
#include <string.h>

#include "common/error.h"

/* Each program defines this, and adds its suites to the runner. */
void td_test_suites(SRunner *runner);

/* Both expect a `td_error err` in scope. */
#define ASSERT_OK(expression) ck_assert_msg((expression) == TD_OK, "%s", err.message)
#define ASSERT_FAILS(expression, code, words)                                               \
    do {                                                                                    \
        ck_assert_int_eq((expression), (code));                                             \
        ck_assert_msg(strstr(err.message, (words)), "'%s' lacks '%s'", err.message, words); \
    } while (0)
