/* What the tests in this folder share. */
#pragma once

#include "tests/unit/ops/calls.h"

/* Each file gives a list of its tests, ended by NULL. */
Suite *suite_of(const char *name, const TTest *const *tests);
#define SUITE_OF(name, ...) suite_of((name), (const TTest *[]){__VA_ARGS__, NULL})

Suite *shapes_suite(void);
Suite *indexing_suite(void);
Suite *advanced_indexing_suite(void);
Suite *sorting_suite(void);
Suite *creation_suite(void);
Suite *random_suite(void);
Suite *extremes_suite(void);
Suite *optimizers_suite(void);

/* Runs the call on a runtime with that many threads, and gives its result's elements, to free. */
double *elements_with_threads(const char *call, size_t threads, int64_t count);

void expect_same_for_any_threads(const char *call, int64_t count);
