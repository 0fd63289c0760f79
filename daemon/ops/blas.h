/* The BLAS library behind matrix products. It is loaded before main(), and has no threads. */
#pragma once

#include <stdbool.h>

typedef struct td_blas_core {
    const char *name; /* "OpenBLAS Haswell" */
    bool slow;        /* a fallback, several times slower than this processor allows */
} td_blas_core;

/* Any thread. The name lasts as long as the process. */
td_blas_core td_blas_core_in_use(void);
