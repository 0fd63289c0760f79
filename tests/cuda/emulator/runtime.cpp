/* Two emulated devices. Their addresses are ones that no process can touch, and queued work runs
 * as late as it may, so that a missing wait gives wrong values. */
#include <cuda_runtime.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <string>

using emulator::require;
using clock_type = std::chrono::steady_clock;

struct emulated_stream {
    int device;
    std::deque<std::function<void()>> queue;
    uint64_t done;
    std::function<bool()> occupant;
};

struct emulated_event {
    bool timed;
    cudaStream_t stream;
    uint64_t position;
    clock_type::time_point time;
};

namespace
{
constexpr int DEVICES = 2;
constexpr size_t MEMORY = 2UL << 30, QUEUE = 128, FENCE = 256, MOST_POISONED = 16 << 20;
constexpr uint64_t FIRST_ADDRESS = 0x00d0UL << 48, ADDRESSES = 1UL << 50;
constexpr char POISON = -1; /* NaN in every floating dtype */

struct allocation {
    char *bytes; /* with a fence of poison on each side */
    size_t size;
    int device;
};

std::mutex lock;
std::map<uint64_t, allocation> allocations;
std::map<const char *, size_t> pinned;
uint64_t next_address = FIRST_ADDRESS;
size_t used[DEVICES];
int working_device;
thread_local int current_device;

/* A worker's first thread is its event loop. What closing a device calls does not check. */
void forbid_loop()
{
    static const bool in_worker = strcmp(program_invocation_short_name, "tensord") == 0;
    static thread_local const bool first = gettid() == getpid();
    require(!in_worker || !first, "the event loop called CUDA, which may wait");
}

std::string trouble(const char *name)
{
    static const char *const folder = getenv("EMULATED_TROUBLE");
    return folder ? folder + std::string("/") + name : "";
}

bool has_trouble(const char *name)
{
    const std::string file = trouble(name);
    return !file.empty() && access(file.c_str(), F_OK) == 0;
}

void run_until(cudaStream_t stream, uint64_t position)
{
    working_device = stream->device;
    for (; stream->done < position; stream->done++) {
        stream->queue.front()();
        stream->queue.pop_front();
    }
}

uint64_t push(cudaStream_t stream, std::function<void()> work)
{
    require(stream && stream->device == current_device, "the stream is not the current device's");
    require(!stream->occupant, "work is queued behind a kernel that waits for other workers");
    if (stream->queue.size() == QUEUE)
        run_until(stream, stream->done + 1);
    stream->queue.push_back(std::move(work));
    return stream->done + stream->queue.size();
}

void free_now(uint64_t address)
{
    auto found = allocations.find(address);
    require(found != allocations.end(), "memory is freed that is not allocated");
    allocation a = found->second;
    for (size_t i = 0; i < FENCE; i++)
        require(a.bytes[a.size + i] == POISON && (a.bytes - FENCE)[i] == POISON,
                "a kernel wrote out of bounds");
    free(a.bytes - FENCE);
    used[a.device] -= a.size;
    allocations.erase(found);
}

bool is_host_address(uint64_t word)
{
    unsigned char resident;
    return word >> 40 && !(word >> 48) &&
           mincore((void *)(word & -(uint64_t)getpagesize()), 1, &resident) == 0;
}
} // namespace

void emulator::require(bool condition, const char *complaint)
{
    if (condition)
        return;
    fprintf(stderr, "emulated CUDA: %s\n", complaint);
    abort();
}

bool emulator::is_full()
{
    return has_trouble("full");
}

cudaError_t emulator::enqueue(cudaStream_t stream, std::function<void()> work)
{
    forbid_loop();
    if (has_trouble("fault"))
        return cudaErrorIllegalAddress;
    std::lock_guard<std::mutex> held(lock);
    push(stream, std::move(work));
    return cudaSuccess;
}

void emulator::occupy(cudaStream_t stream, std::function<bool()> attempt)
{
    std::lock_guard<std::mutex> held(lock);
    push(stream, [] {});
    stream->occupant = std::move(attempt);
}

void *emulator::reach(const void *address, size_t bytes)
{
    auto after = allocations.upper_bound((uint64_t)address);
    require(after != allocations.begin(), "an address is not in device memory");
    const auto &[start, a] = *std::prev(after);
    uint64_t offset = (uint64_t)address - start;
    require(offset + bytes <= a.size, "an address is freed or out of bounds");
    require(a.device == working_device, "an address is on another device");
    return a.bytes + offset;
}

void emulator::translate(void *argument, size_t bytes)
{
    for (char *at = (char *)argument; at < (char *)argument + bytes; at += 8) {
        uint64_t word;
        memcpy(&word, at, 8);
        require(!is_host_address(word), "a kernel is given host memory");
        if (word - FIRST_ADDRESS < next_address - FIRST_ADDRESS)
            word = (uint64_t)reach((void *)word, 0);
        memcpy(at, &word, 8);
    }
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = DEVICES;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    /* With one processor, kernels have to stride over their grids at small sizes. */
    *properties = {"Emulated on the CPU", MEMORY, 1, {}};
    /* Processes share their devices unless this differs. */
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    snprintf(properties->uuid.bytes, sizeof properties->uuid, "%c%.14s", '0' + device,
             visible ? visible : "");
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    require(device >= 0 && device < DEVICES, "there is no such device");
    current_device = device;
    return cudaSuccess;
}

cudaError_t cudaGetLastError()
{
    return cudaSuccess;
}
const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorMemoryAllocation ? "out of memory" : "an illegal memory access";
}
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *, int)
{
    return cudaSuccess;
}
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *)
{
    return cudaSuccess;
}
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t)
{
    unlink(trouble("full").c_str());
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned)
{
    *stream = new emulated_stream{current_device, {}, 0, {}};
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    std::lock_guard<std::mutex> held(lock);
    run_until(stream, stream->done + stream->queue.size());
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    forbid_loop();
    cudaStreamSynchronize(stream);
    std::lock_guard<std::mutex> held(lock);
    working_device = stream->device;
    if (stream->occupant && !stream->occupant())
        return cudaErrorNotReady;
    stream->occupant = nullptr;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned)
{
    return emulator::enqueue(stream, [then = *event] { run_until(then.stream, then.position); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    cudaStreamSynchronize(stream);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaMallocAsync(void **data, size_t bytes, cudaStream_t stream)
{
    forbid_loop();
    std::lock_guard<std::mutex> held(lock);
    require(bytes > 0 && next_address - FIRST_ADDRESS < ADDRESSES, "an allocation is invalid");
    char *start = nullptr;
    if (bytes > MEMORY - used[stream->device] ||
        posix_memalign((void **)&start, FENCE, bytes + 2 * FENCE))
        return cudaErrorMemoryAllocation;
    memset(start, POISON, FENCE + (bytes <= MOST_POISONED ? bytes : 0));
    memset(start + FENCE + bytes, POISON, FENCE);
    used[stream->device] += bytes;
    allocations[next_address] = {start + FENCE, bytes, stream->device};
    *data = (void *)next_address;
    next_address += (bytes / FENCE + 2) * FENCE; /* never used again */
    return cudaSuccess;
}

cudaError_t cudaFreeAsync(void *data, cudaStream_t stream)
{
    std::lock_guard<std::mutex> held(lock);
    push(stream, [data] { free_now((uint64_t)data); });
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned)
{
    std::lock_guard<std::mutex> held(lock);
    *data = malloc(bytes);
    pinned[(char *)*data] = bytes;
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *data)
{
    std::lock_guard<std::mutex> held(lock);
    require(pinned.erase((char *)data), "pinned memory is freed twice");
    free(data);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return emulator::enqueue(stream, [=] {
        bool up = kind == cudaMemcpyHostToDevice;
        auto buffer = pinned.find((const char *)(up ? from : to));
        require(buffer != pinned.end() && bytes <= buffer->second,
                "a copy is not of pinned memory");
        memcpy(up ? emulator::reach(to, bytes) : to, up ? from : emulator::reach(from, bytes),
               bytes);
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    *event = new emulated_event{!(flags & cudaEventDisableTiming), nullptr, 0, {}};
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    std::lock_guard<std::mutex> held(lock);
    event->stream = stream;
    event->position = push(stream, [event] { event->time = clock_type::now(); });
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    forbid_loop();
    std::lock_guard<std::mutex> held(lock);
    if (event->stream)
        run_until(event->stream, event->position);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    require(start->timed && end->timed, "an event has no time");
    *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    delete event;
    return cudaSuccess;
}
