/* Runs a block's threads in turn. One fiber takes thread after thread, and only a thread that has
 * to wait at a barrier keeps its fiber, so a kernel without barriers runs as a plain loop. */
#undef _FORTIFY_SOURCE /* which forbids a longjmp to another stack */
#include <cuda_runtime.h>
#include <setjmp.h>
#include <ucontext.h>

#include <vector>

dim3 threadIdx, blockIdx, gridDim;

namespace
{
constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK = 64 << 10;

struct fiber {
    jmp_buf place;
    char stack[STACK];
};

struct barrier {
    std::vector<fiber *> waiting;
};

/* The runtime's lock covers all of this. */
const std::function<void()> *body;
unsigned block_size, started, finished;
jmp_buf scheduler;
fiber fibers[MOST_THREADS], *unused = fibers, *running;
std::vector<fiber *> idle, ready;
barrier of_block, of_warps[MOST_THREADS / WARP];
uint64_t shuffled[2][MOST_THREADS];
bool shuffle_turns[MOST_THREADS];

void park()
{
    if (!_setjmp(running->place))
        _longjmp(scheduler, 1);
}

void serve()
{
    for (;;) {
        for (; started < block_size; finished++) {
            threadIdx.x = started++;
            (*body)();
        }
        idle.push_back(running);
        park();
    }
}

/* Fibers start through ucontext, and then switch with longjmp, which makes no system call. */
void resume_one()
{
    if (_setjmp(scheduler))
        return;
    std::vector<fiber *> &from = ready.empty() ? idle : ready;
    if (!from.empty()) {
        running = from.back();
        from.pop_back();
        _longjmp(running->place, 1);
    }
    ucontext_t context;
    getcontext(&context);
    running = unused++;
    context.uc_stack = {};
    context.uc_stack.ss_sp = running->stack;
    context.uc_stack.ss_size = STACK;
    makecontext(&context, serve, 0);
    setcontext(&context);
}

void wait_at(barrier &b, unsigned size)
{
    if (b.waiting.size() + 1 == size) {
        ready.insert(ready.end(), b.waiting.begin(), b.waiting.end());
        b.waiting.clear();
        return;
    }
    const unsigned own = threadIdx.x;
    b.waiting.push_back(running);
    park();
    threadIdx.x = own;
}
} // namespace

void emulator::run_grid(unsigned blocks, unsigned threads, const std::function<void()> &thread)
{
    require(blocks > 0 && blocks <= INT32_MAX && threads > 0 && threads <= MOST_THREADS,
            "a launch has an invalid shape");
    body = &thread;
    gridDim.x = blocks;
    block_size = threads;
    /* Backwards, because a kernel must not count on their order. */
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
        started = finished = 0;
        memset(shuffle_turns, 0, threads);
        while (started < threads || !ready.empty())
            resume_one();
        require(finished == threads, "some threads wait at a barrier that others never reach");
    }
}

void __syncthreads()
{
    wait_at(of_block, block_size);
}

/* With two places used in turn, a thread that runs ahead spoils nothing. */
uint64_t emulator::shuffle(unsigned mask, uint64_t value, int distance)
{
    require(mask == ~0U && distance < (int)WARP, "only whole warps shuffle");
    uint64_t *values = shuffled[shuffle_turns[threadIdx.x] ^= 1];
    values[threadIdx.x] = value;
    wait_at(of_warps[threadIdx.x / WARP], WARP);
    return values[threadIdx.x ^ distance];
}
