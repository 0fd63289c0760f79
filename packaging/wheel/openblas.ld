/* What daemon/ops/layers/blas_library.c looks up. The linker takes these from the archive. */
EXTERN(cblas_sgemm cblas_dgemm cblas_sgemv cblas_dgemv)
EXTERN(openblas_get_config openblas_get_corename openblas_get_parallel)

VERSION {
    {
        global: cblas_*; openblas_get_*;
        local: *;
    };
}
