/* For headers that kernels of every device share, which nvcc compiles as C++. */
#pragma once

#ifdef __CUDACC__
#define TD_INLINE static inline __host__ __device__
#else
#define TD_INLINE static inline
#endif
