/* As much of NCCL's interface as the module uses, so that it builds without NCCL's header. Where
 * nvcc finds that header, it checks this one against it. */
#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <cstddef>

#include "daemon/tensor/nccl.h"

namespace nccl
{
constexpr int OLDEST = 21800;
constexpr int SUCCESS = 0, IN_PROGRESS = 7;
constexpr int INT8 = 0, UINT8 = 1, INT32 = 2, INT64 = 4;
constexpr int FLOAT16 = 6, FLOAT32 = 7, FLOAT64 = 8, BFLOAT16 = 9;

using comm = struct opaque *;

struct unique_id {
    char bytes[TD_NCCL_ID_SIZE];
};

/* That of version 2.17. Later ones fill in what it lacks. */
struct config {
    size_t size = sizeof(config);
    unsigned magic = 0xcafebeef, version = 21700;
    int blocking = 0, cluster_size = INT_MIN, fewest_blocks = INT_MIN, most_blocks = INT_MIN;
    const char *network = nullptr;
};

/* X(name, result, parameters...) */
#define TD_EACH_NCCL_FUNCTION(X)                                                          \
    X(GetVersion, int, int *)                                                             \
    X(GetErrorString, const char *, int)                                                  \
    X(GetLastError, const char *, nccl::comm)                                             \
    X(GetUniqueId, int, nccl::unique_id *)                                                \
    X(CommInitRankConfig, int, nccl::comm *, int, nccl::unique_id, int, nccl::config *)   \
    X(CommGetAsyncError, int, nccl::comm, int *)                                          \
    X(CommAbort, int, nccl::comm)                                                         \
    X(GroupStart, int, void)                                                              \
    X(GroupEnd, int, void)                                                                \
    X(Send, int, const void *, size_t, int, int, nccl::comm, cudaStream_t)                \
    X(Recv, int, void *, size_t, int, int, nccl::comm, cudaStream_t)                      \
    X(Broadcast, int, const void *, void *, size_t, int, int, nccl::comm, cudaStream_t)   \
    X(AllGather, int, const void *, void *, size_t, int, nccl::comm, cudaStream_t)        \
    X(AllReduce, int, const void *, void *, size_t, int, int, nccl::comm, cudaStream_t)   \
    X(Reduce, int, const void *, void *, size_t, int, int, int, nccl::comm, cudaStream_t) \
    X(ReduceScatter, int, const void *, void *, size_t, int, int, nccl::comm, cudaStream_t)
} // namespace nccl

#if defined(__CUDACC__) && __has_include(<nccl.h>)
#include <nccl.h>

#include <type_traits>

namespace nccl
{
/* Our name for one of NCCL's types. */
template <class T> struct ours {
    using type = std::conditional_t<std::is_enum<T>::value, int, T>;
};
template <class T> struct ours<T *> {
    using type = typename ours<T>::type *;
};
template <class Result, class... Parameters> struct ours<Result(Parameters...)> {
    using type = typename ours<Result>::type(typename ours<Parameters>::type...);
};
template <> struct ours<ncclComm> {
    using type = opaque;
};
template <> struct ours<ncclUniqueId> {
    using type = unique_id;
};
template <> struct ours<ncclConfig_t> {
    using type = config;
};

#define TD_SAME_FUNCTION(name, result, ...) \
    static_assert(std::is_same<ours<decltype(nccl##name)>::type, result(__VA_ARGS__)>::value);
TD_EACH_NCCL_FUNCTION(TD_SAME_FUNCTION)

static_assert(SUCCESS == ncclSuccess && IN_PROGRESS == ncclInProgress);
static_assert(INT8 == ncclInt8 && UINT8 == ncclUint8 && INT32 == ncclInt32 && INT64 == ncclInt64);
static_assert(FLOAT16 == ncclFloat16 && FLOAT32 == ncclFloat32 && FLOAT64 == ncclFloat64);
static_assert(BFLOAT16 == ncclBfloat16 && sizeof(unique_id) == sizeof(ncclUniqueId));
static_assert(+TD_NCCL_SUM == +ncclSum && +TD_NCCL_PRODUCT == +ncclProd);
static_assert(+TD_NCCL_MAX == +ncclMax && +TD_NCCL_MIN == +ncclMin);
static_assert(config().magic == ncclConfig_t NCCL_CONFIG_INITIALIZER.magic);
static_assert(offsetof(config, blocking) == offsetof(ncclConfig_t, blocking));
static_assert(offsetof(config, network) == offsetof(ncclConfig_t, netName));
} // namespace nccl
#endif
