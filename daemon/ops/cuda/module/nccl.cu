/* NCCL, loaded on request. Communicators do not block, so every wait here is a loop that also looks
 * for NCCL's errors and for a cancellation. */
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>
#include <system_error>
#include <thread>

#include "daemon/ops/cuda/module/device.cuh"
#include "daemon/ops/cuda/module/nccl_api.cuh"

using namespace std::chrono;

constexpr int MAX_ABORTING = 32;
constexpr seconds ABORT_PATIENCE(2);

struct td_nccl_library {
#define POINTER(name, result, ...) result (*name)(__VA_ARGS__);
    TD_EACH_NCCL_FUNCTION(POINTER)
    std::atomic<int> aborting;
};

struct td_communicator {
    td_nccl_library *library;
    int device;
    nccl::comm comm;
};

/* Until `is_over`. It sleeps for a tenth of the time so far, and a millisecond at most. */
template <class Test> static void poll(Test is_over)
{
    for (const auto start = steady_clock::now(); !is_over();)
        std::this_thread::sleep_for(
            std::min<nanoseconds>((steady_clock::now() - start) / 10, milliseconds(1)));
}

template <class Test> static bool poll_a_while(Test is_over)
{
    const auto end = steady_clock::now() + ABORT_PATIENCE;
    poll([&] { return is_over() || steady_clock::now() > end; });
    return is_over();
}

/* The library stays loaded, because it has threads. */
static td_status load(const char *path, td_nccl_library **library, td_error *err)
{
    auto made = std::make_unique<td_nccl_library>();
    void *file = dlopen(path, RTLD_NOW | RTLD_LOCAL);
#define FIND(name, ...)                                                           \
    if (!file || !(made->name = (decltype(made->name))dlsym(file, "nccl" #name))) \
        return td_cuda_fail(err, TD_UNSUPPORTED, "NCCL does not load", dlerror());
    TD_EACH_NCCL_FUNCTION(FIND)
    int version = 0;
    if (made->GetVersion(&version) != nccl::SUCCESS || version < nccl::OLDEST)
        return td_cuda_fail(err, TD_UNSUPPORTED, path, "NCCL 2.18 or later is needed");
    *library = made.release();
    return TD_OK;
}

static void unload(td_nccl_library *library)
{
    if (poll_a_while([&] { return library->aborting == 0; }))
        delete library;
}

/* An abort stops the kernels at once, but may then wait until the other members on this machine
 * have aborted too, so it gets a thread of its own. The flag is set when it has ended. */
static std::shared_ptr<std::atomic<bool>> start_abort(td_communicator *c)
{
    auto ended = std::make_shared<std::atomic<bool>>(false);
    auto work = [c, ended] {
        (void)cudaSetDevice(c->device);
        if (c->comm)
            c->library->CommAbort(c->comm);
        *ended = true;
        c->library->aborting--;
        delete c;
    };
    c->library->aborting++;
    try {
        std::thread(work).detach();
    } catch (const std::system_error &) {
        work();
    }
    return ended;
}

static void drop(td_communicator *communicator)
{
    start_abort(communicator);
}

static td_status check(const td_nccl_library *library, int result, td_error *err)
{
    if (result == nccl::SUCCESS || result == nccl::IN_PROGRESS)
        return TD_OK;
    char what[256];
    snprintf(what, sizeof what, "NCCL: %s", library->GetErrorString(result));
    return td_cuda_fail(err, TD_FAILED, what, library->GetLastError(nullptr));
}

static td_status make_id(td_nccl_library *library, td_gpu *gpu, unsigned char *id, td_error *err)
{
    TD_TRY(td_cuda_enter(gpu, err));
    return check(library, library->GetUniqueId((nccl::unique_id *)id), err);
}

/* Waits until NCCL has done what it was last asked, and until `stream`, if any, is idle. */
static td_status resolve(const td_communicator *c, const td_nccl_job *job, cudaStream_t stream,
                         td_error *err)
{
    int state = nccl::SUCCESS;
    cudaError_t work = cudaSuccess;
    bool cancelled = false;
    poll([&] {
        /* The stream first: an error also ends the kernels. */
        work = stream ? cudaStreamQuery(stream) : cudaSuccess;
        if (int asked = c->library->CommGetAsyncError(c->comm, &state))
            state = asked;
        cancelled = job->is_cancelled(job);
        return cancelled ||
               (state == nccl::SUCCESS ? work != cudaErrorNotReady : state != nccl::IN_PROGRESS);
    });
    TD_TRY(check(c->library, state, err));
    return cancelled ? td_cuda_fail(err, TD_FAILED, "NCCL", "cancelled")
                     : td_cuda_check(work, "NCCL's kernel", err);
}

static td_status form(td_communicator *c, td_gpu *gpu, const td_nccl_job *job, td_error *err)
{
    nccl::config config;
    nccl::unique_id id;
    memcpy(id.bytes, job->id, sizeof id.bytes);
    td_cuda_trim(gpu); /* NCCL cannot use what the pool keeps */
    TD_TRY(check(c->library,
                 c->library->CommInitRankConfig(&c->comm, job->size, id, job->rank, &config), err));
    return resolve(c, job, nullptr, err);
}

static int type_of(td_dtype dtype)
{
    switch (dtype) {
#define TYPE(name)  \
    case TD_##name: \
        return nccl::name
        TYPE(INT8);
        TYPE(UINT8);
        TYPE(INT32);
        TYPE(INT64);
        TYPE(FLOAT16);
        TYPE(BFLOAT16);
        TYPE(FLOAT32);
        TYPE(FLOAT64);
    default:
        return -1;
    }
}

static int issue(const td_communicator *c, const td_nccl_job *job, const td_nccl_call &call,
                 cudaStream_t stream)
{
    const td_nccl_library *n = c->library;
    const int type = call.verb < TD_NCCL_REDUCE ? nccl::UINT8 : type_of(job->dtype);
    const int op = job->reduction;
    switch (call.verb) {
    case TD_NCCL_SEND:
        return n->Send(call.from, call.count, type, call.rank, c->comm, stream);
    case TD_NCCL_RECEIVE:
        return n->Recv(call.to, call.count, type, call.rank, c->comm, stream);
    case TD_NCCL_BROADCAST:
        return n->Broadcast(call.from, call.to, call.count, type, call.rank, c->comm, stream);
    case TD_NCCL_ALL_GATHER:
        return n->AllGather(call.from, call.to, call.count, type, c->comm, stream);
    case TD_NCCL_REDUCE:
        return n->Reduce(call.from, call.to, call.count, type, op, call.rank, c->comm, stream);
    case TD_NCCL_ALL_REDUCE:
        return n->AllReduce(call.from, call.to, call.count, type, op, c->comm, stream);
    default:
        return n->ReduceScatter(call.from, call.to, call.count, type, op, c->comm, stream);
    }
}

static td_status exchange(td_communicator *c, td_gpu *gpu, const td_nccl_job *job, td_error *err)
{
    const td_nccl_library *library = c->library;
    if (!c->comm)
        TD_TRY(form(c, gpu, job, err));
    TD_CUDA_TRY(cudaEventRecord, gpu->nccl_start, gpu->stream);
    TD_CUDA_TRY(cudaStreamWaitEvent, gpu->nccl_stream, gpu->nccl_start, 0);
    TD_TRY(check(library, library->GroupStart(), err));
    td_status status = TD_OK;
    for (size_t i = 0; i < job->count && status == TD_OK; i++)
        status = check(library, issue(c, job, job->calls[i], gpu->nccl_stream), err);
    int result = library->GroupEnd();
    TD_TRY(status);
    TD_TRY(check(library, result, err));
    /* Only after the first are the kernels on the stream. */
    TD_TRY(resolve(c, job, nullptr, err));
    return resolve(c, job, gpu->nccl_stream, err);
}

static td_status run(td_nccl_library *library, td_gpu *gpu, td_communicator **communicator,
                     const td_nccl_job *job, td_error *err)
{
    TD_TRY(td_cuda_enter(gpu, err));
    if (!gpu->nccl_stream)
        TD_CUDA_TRY(cudaStreamCreateWithFlags, &gpu->nccl_stream, cudaStreamNonBlocking);
    if (!gpu->nccl_start)
        TD_CUDA_TRY(cudaEventCreateWithFlags, &gpu->nccl_start, cudaEventDisableTiming);
    if (!*communicator && library->aborting >= MAX_ABORTING)
        return td_cuda_fail(err, TD_LIMIT, "NCCL", "too many communicators have yet to close");
    if (!*communicator)
        *communicator = new td_communicator{library, gpu->index, nullptr};
    td_status status = exchange(*communicator, gpu, job, err);
    if (status == TD_OK)
        return TD_OK;
    auto ended = start_abort(*communicator);
    *communicator = nullptr;
    poll_a_while([&] { return ended->load(); });
    poll([&] { return cudaStreamQuery(gpu->nccl_stream) != cudaErrorNotReady; });
    return status;
}

const td_nccl_module *td_cuda_nccl()
{
    static const td_nccl_module module = {load, unload, make_id, run, drop};
    return &module;
}
