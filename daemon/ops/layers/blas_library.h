/* The CBLAS functions that we call. */
#pragma once

#include <cblas.h>

typedef struct td_blas_library {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_dgemm) *dgemm;
    __typeof__(cblas_sgemv) *sgemv;
    __typeof__(cblas_dgemv) *dgemv;
} td_blas_library;

/* NULL if the library could not be loaded. */
const td_blas_library *td_blas(void);
