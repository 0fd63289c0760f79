/* Stands in for NCCL's communicators that do not block. Members exchange files in the folder
 * $EMULATED_NCCL. Nothing moves while that has a file `stall`, and a file `fail` is a network
 * error. Each process lists its calls there, in `PID.calls`. */
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include "common/half.h"
#include "daemon/ops/cuda/module/nccl_api.cuh"

using emulator::require;
using std::string;
using std::to_string;

#define EXPORTED extern "C" __attribute__((visibility("default")))
#define DECLARE(name, result, ...) EXPORTED result nccl##name(__VA_ARGS__);
TD_EACH_NCCL_FUNCTION(DECLARE)

namespace
{
constexpr int REMOTE_ERROR = 6, COPY = -1;
constexpr int DELAY = 3; /* polls before a group is launched */

/* One buffer, to or from one rank. Both ends must have the same terms. */
struct transfer {
    string terms, file;
    const void *address;
    size_t bytes;
    int type, op;
};

struct launch {
    std::vector<transfer> sends, receives;
    cudaStream_t stream;
    std::shared_ptr<std::atomic<bool>> aborted;
};

string path(const string &name)
{
    const char *folder = getenv("EMULATED_NCCL");
    require(folder, "EMULATED_NCCL names no folder");
    return folder + ("/" + name);
}

bool exists(const string &name)
{
    return access(path(name).c_str(), F_OK) == 0;
}

void publish(const string &name, const string &bytes)
{
    std::ofstream(path(name + ".new")) << bytes;
    require(rename(path(name + ".new").c_str(), path(name).c_str()) == 0, "a send failed");
}

void note(const string &call)
{
    std::ofstream(path(to_string(getpid()) + ".calls"), std::ios::app) << call + "\n";
}

size_t size_of(int type)
{
    require(type >= 0 && type <= nccl::BFLOAT16, "NCCL lacks that type");
    return "\1\1\4\4\10\10\2\4\10\2"[type];
}

template <class T> T join(int op, T x, T y)
{
    require(op >= TD_NCCL_SUM && op <= TD_NCCL_MIN, "NCCL lacks that reduction");
    return op == TD_NCCL_SUM       ? x + y
           : op == TD_NCCL_PRODUCT ? x * y
           : op == TD_NCCL_MAX     ? std::max(x, y)
                                   : std::min(x, y);
}

template <class T, class Join = T(int, T, T)>
void fold(const transfer &t, void *to, const char *from, Join *both = join<T>)
{
    for (size_t i = 0; i < t.bytes / sizeof(T); i++) {
        T value;
        memcpy(&value, from + i * sizeof(T), sizeof(T));
        ((T *)to)[i] = both(t.op, ((T *)to)[i], value);
    }
}

template <float widen(uint16_t), uint16_t narrow(float)>
uint16_t join_halves(int op, uint16_t x, uint16_t y)
{
    return narrow(join(op, widen(x), widen(y)));
}

void land(const transfer &t, void *to, const char *from)
{
    switch (t.op == COPY ? COPY : t.type) {
    case COPY:
        return (void)memcpy(to, from, t.bytes);
    case nccl::INT8:
        return fold<int8_t>(t, to, from);
    case nccl::UINT8:
        return fold<uint8_t>(t, to, from);
    case nccl::INT32:
        return fold<int32_t>(t, to, from);
    case nccl::INT64:
        return fold<int64_t>(t, to, from);
    case nccl::FLOAT32:
        return fold<float>(t, to, from);
    case nccl::FLOAT64:
        return fold<double>(t, to, from);
    case nccl::FLOAT16:
        return fold<uint16_t>(t, to, from, join_halves<td_float16_to_float, td_float_to_float16>);
    default:
        return fold<uint16_t>(t, to, from, join_halves<td_bfloat16_to_float, td_float_to_bfloat16>);
    }
}

/* The kernel. */
bool attempt(launch &l)
{
    if (*l.aborted || exists("stall"))
        return *l.aborted;
    for (const transfer &t : l.sends)
        publish(t.file, t.terms + string((char *)emulator::reach(t.address, t.bytes), t.bytes));
    l.sends.clear();
    for (const transfer &t : l.receives)
        if (!exists(t.file))
            return false;
    for (const transfer &t : l.receives) {
        std::stringstream read;
        read << std::ifstream(path(t.file)).rdbuf();
        const string bytes = read.str();
        unlink(path(t.file).c_str());
        require(bytes.size() == t.terms.size() + t.bytes && bytes.rfind(t.terms, 0) == 0,
                "the members' calls of NCCL differ");
        land(t, emulator::reach(t.address, t.bytes), bytes.data() + t.terms.size());
    }
    return true;
}

thread_local bool in_group;
thread_local nccl::comm grouped;
} // namespace

struct nccl::opaque {
    string id;
    int size, rank;
    bool formed = false;
    int delay = 0;
    launch next = {};
    std::map<string, int> sent = {}, received = {};
    std::shared_ptr<std::atomic<bool>> aborted = std::make_shared<std::atomic<bool>>(false);

    /* `name` is the call's, and `op` how what arrives joins what is there. */
    void begin(const string &name, size_t count, int type, int op, int root, cudaStream_t stream)
    {
        require(in_group && formed && !delay, "NCCL is called while it is not ready");
        note(name);
        grouped = this;
        next.stream = stream;
        string terms = name == "send" || name == "recv" ? "" : name + to_string(root);
        terms += " " + to_string(type) + " " + to_string(op) + ":";
        current = {terms, "", nullptr, count * size_of(type), type, op};
    }

    void send(int to, const void *data, size_t place = 0)
    {
        next.sends.push_back(numbered(sent, rank, to, data, place));
    }

    void receive(int from, void *data, size_t place = 0)
    {
        next.receives.push_back(numbered(received, from, rank, data, place));
    }

    void reduce_into(void *data)
    {
        for (int from = 0; from < size; from++)
            receive(from, data);
        next.receives.end()[-size].op = COPY;
    }

    transfer numbered(std::map<string, int> &counts, int from, int to, const void *data,
                      size_t place)
    {
        require(from >= 0 && from < size && to >= 0 && to < size, "a rank is out of range");
        transfer t = current;
        t.file = id + "." + to_string(from) + "." + to_string(to) + ".";
        t.file += to_string(counts[t.file]++);
        t.address = (const char *)data + place * t.bytes;
        return t;
    }

    transfer current = {};
};

int ncclGetVersion(int *version)
{
    *version = nccl::OLDEST;
    return nccl::SUCCESS;
}

const char *ncclGetErrorString(int)
{
    return "remote error";
}

const char *ncclGetLastError(nccl::comm)
{
    return "the test asked for it";
}

int ncclGetUniqueId(nccl::unique_id *id)
{
    std::random_device random;
    *id = {};
    snprintf(id->bytes, sizeof id->bytes, "%08x%08x", random(), random());
    return nccl::SUCCESS;
}

int ncclCommInitRankConfig(nccl::comm *comm, int size, nccl::unique_id id, int rank,
                           nccl::config *config)
{
    require(!config->blocking, "a communicator that blocks could hang");
    *comm = new nccl::opaque{id.bytes, size, rank};
    const string name = (*comm)->id + "." + to_string(rank);
    require(!exists(name), "a unique id is used twice");
    note("init");
    publish(name, "");
    return nccl::IN_PROGRESS;
}

int ncclCommGetAsyncError(nccl::comm c, int *state)
{
    if (!c->formed) {
        c->formed = !exists("stall");
        for (int rank = 0; rank < c->size; rank++)
            c->formed &= exists(c->id + "." + to_string(rank));
    }
    if (c->delay && --c->delay == 0) {
        c->next.aborted = c->aborted;
        emulator::occupy(c->next.stream, [l = c->next]() mutable { return attempt(l); });
        c->next = {};
    }
    *state = exists("fail")           ? REMOTE_ERROR
             : !c->formed || c->delay ? nccl::IN_PROGRESS
                                      : nccl::SUCCESS;
    return nccl::SUCCESS;
}

int ncclCommAbort(nccl::comm c)
{
    *c->aborted = true;
    note("abort");
    delete c;
    return nccl::SUCCESS;
}

int ncclGroupStart()
{
    in_group = true;
    grouped = nullptr;
    return nccl::SUCCESS;
}

int ncclGroupEnd()
{
    in_group = false;
    if (!grouped)
        return nccl::SUCCESS;
    grouped->delay = DELAY;
    return nccl::IN_PROGRESS;
}

int ncclSend(const void *from, size_t count, int type, int peer, nccl::comm c, cudaStream_t stream)
{
    c->begin("send", count, type, COPY, 0, stream);
    c->send(peer, from);
    return nccl::SUCCESS;
}

int ncclRecv(void *to, size_t count, int type, int peer, nccl::comm c, cudaStream_t stream)
{
    c->begin("recv", count, type, COPY, 0, stream);
    c->receive(peer, to);
    return nccl::SUCCESS;
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root, nccl::comm c,
                  cudaStream_t stream)
{
    c->begin("broadcast", count, type, COPY, root, stream);
    for (int rank = 0; rank < c->size && c->rank == root; rank++)
        c->send(rank, from);
    c->receive(root, to);
    return nccl::SUCCESS;
}

int ncclAllGather(const void *from, void *to, size_t count, int type, nccl::comm c,
                  cudaStream_t stream)
{
    c->begin("all_gather", count, type, COPY, 0, stream);
    for (int rank = 0; rank < c->size; rank++) {
        c->send(rank, from);
        c->receive(rank, to, rank);
    }
    return nccl::SUCCESS;
}

int ncclReduce(const void *from, void *to, size_t count, int type, int op, int root, nccl::comm c,
               cudaStream_t stream)
{
    c->begin("reduce", count, type, op, root, stream);
    c->send(root, from);
    if (c->rank == root)
        c->reduce_into(to);
    return nccl::SUCCESS;
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, nccl::comm c,
                  cudaStream_t stream)
{
    c->begin("all_reduce", count, type, op, 0, stream);
    for (int rank = 0; rank < c->size; rank++)
        c->send(rank, from);
    c->reduce_into(to);
    return nccl::SUCCESS;
}

int ncclReduceScatter(const void *from, void *to, size_t count, int type, int op, nccl::comm c,
                      cudaStream_t stream)
{
    c->begin("reduce_scatter", count, type, op, 0, stream);
    for (int rank = 0; rank < c->size; rank++)
        c->send(rank, from, rank);
    c->reduce_into(to);
    return nccl::SUCCESS;
}
