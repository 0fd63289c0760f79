/* The CBLAS functions that we call. */
#pragma once

#include <cblas.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct td_blas_library {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_dgemm) *dgemm;
    __typeof__(cblas_sgemv) *sgemv;
    __typeof__(cblas_dgemv) *dgemv;
} td_blas_library;

/* NULL if the library could not be loaded. */
const td_blas_library *td_blas(void);

/* Waits until the library has room for another caller, if a worker with that many threads could
 * fill it. Returns whether td_blas_leave() must follow the call. */
bool td_blas_enter(size_t threads);
void td_blas_leave(void);
