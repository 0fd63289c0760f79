#include "daemon/tensor/executors.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "common/memory.h"
#include "common/spin.h"

/* A parallel loop. It lives on its caller's stack, and is listed while helpers are welcome. */
typedef struct loop {
    td_piece *piece;
    void *context;
    int64_t count, grain, pieces;
    const atomic_bool *cancelled; /* of its caller's job, or NULL */
    atomic_int_fast64_t claimed;
    size_t seats_taken;
    atomic_size_t helpers;
    struct loop *next;
} loop;

struct td_executors {
    pthread_mutex_t lock;
    pthread_cond_t work, helper_left;
    td_fair_queue jobs;
    loop *loops;
    pthread_key_t cancelled; /* each executor's `cancelled` of the job that it works for */
    bool stopping;

    void (*idle_task)(void *);
    void *idle_task_context;
    bool idle_task_due, idle_task_watched;
    atomic_uint_fast64_t started; /* jobs and loops so far; it changes only under the lock */

    size_t pollers; /* executors that wait for `started` to change, and need no waking */
    td_spin spin;   /* of those who wait for their helpers */

    size_t thread_count;
    pthread_t threads[];
};

static bool is_set(const atomic_bool *flag)
{
    return flag && atomic_load(flag);
}

static bool has_pieces(loop *l)
{
    return atomic_load(&l->claimed) < l->pieces && !is_set(l->cancelled);
}

static void run_pieces(loop *l, size_t thread_index)
{
    for (int64_t index;
         !is_set(l->cancelled) && (index = atomic_fetch_add(&l->claimed, 1)) < l->pieces;) {
        int64_t begin = index * l->grain;
        l->piece(l->context, begin, begin + TD_MIN(l->grain, l->count - begin), thread_index);
    }
}

typedef struct watch {
    td_executors *pool;
    uint64_t started;
} watch;

static bool has_news(void *context)
{
    const watch *w = context;
    return w->pool->started != w->started;
}

static bool has_no_helpers(void *context)
{
    return ((loop *)context)->helpers == 0;
}

/* Those down to wait_for_work() are called, and return, with the lock held. */

/* Returns how many executors will look for work without being woken. */
static size_t announce(td_executors *pool)
{
    size_t pollers = pool->pollers;
    pool->pollers = 0;
    pool->started++;
    return pollers;
}

static bool run_job(td_executors *pool)
{
    td_fair_item *first = td_fair_first(&pool->jobs);
    if (!first)
        return false;
    td_work_item *job = TD_CONTAINER(first, td_work_item, queued);
    td_fair_remove(&pool->jobs, first);
    td_fair_end_turn(&pool->jobs, job->client);
    pthread_mutex_unlock(&pool->lock);
    pthread_setspecific(pool->cancelled, job->cancelled);
    job->run(job);
    pthread_setspecific(pool->cancelled, NULL);
    pthread_mutex_lock(&pool->lock);
    return true;
}

static bool help_loop(td_executors *pool)
{
    loop *l = pool->loops;
    while (l && (l->seats_taken == pool->thread_count || !has_pieces(l)))
        l = l->next;
    if (!l)
        return false;
    size_t thread_index = l->seats_taken++;
    l->helpers++;
    pthread_mutex_unlock(&pool->lock);
    pthread_setspecific(pool->cancelled, l->cancelled);
    run_pieces(l, thread_index);
    pthread_setspecific(pool->cancelled, NULL);
    pthread_mutex_lock(&pool->lock);
    if (--l->helpers == 0)
        pthread_cond_broadcast(&pool->helper_left);
    return true;
}

/* Returns whether there is a reason not to sleep. */
static bool poll_for_work(td_executors *pool, td_spin *spin)
{
    watch w = {pool, pool->started};
    pool->pollers++;
    pthread_mutex_unlock(&pool->lock);
    td_spin_until(spin, has_news, &w);
    pthread_mutex_lock(&pool->lock);
    if (has_news(&w))
        return true;
    pool->pollers--;
    return pool->stopping;
}

static void wait_for_helpers(td_executors *pool, loop *l)
{
    if (l->helpers > 0) {
        td_spin spin = pool->spin;
        pthread_mutex_unlock(&pool->lock);
        td_spin_until(&spin, has_no_helpers, l);
        pthread_mutex_lock(&pool->lock);
        pool->spin = spin;
    }
    while (l->helpers > 0)
        pthread_cond_wait(&pool->helper_left, &pool->lock);
}

static void wait_for_work(td_executors *pool)
{
    if (!pool->idle_task_due || pool->idle_task_watched) {
        pthread_cond_wait(&pool->work, &pool->lock);
        return;
    }
    uint64_t started = pool->started;
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec++;
    pool->idle_task_watched = true;
    bool woken = pthread_cond_timedwait(&pool->work, &pool->lock, &until) == 0;
    pool->idle_task_watched = false;
    if (woken || started != pool->started)
        return;
    pool->idle_task_due = false;
    pthread_mutex_unlock(&pool->lock);
    pool->idle_task(pool->idle_task_context);
    pthread_mutex_lock(&pool->lock);
}

static void *executor(void *context)
{
    td_executors *pool = context;
    pthread_setname_np(pthread_self(), "executor");
    pthread_mutex_lock(&pool->lock);
    td_spin spin = pool->spin;
    for (;;) {
        if (run_job(pool) || help_loop(pool))
            continue;
        if (pool->stopping)
            break;
        if (!poll_for_work(pool, &spin))
            wait_for_work(pool);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* Executors start with signals blocked, so that handlers run on the thread that expects them. */
static int start_threads(td_executors *pool, size_t threads)
{
    sigset_t blocked, previous;
    sigfillset(&blocked);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < TD_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    int problem = 0;
    while (pool->thread_count < threads && !problem) {
        problem = pthread_create(&pool->threads[pool->thread_count], NULL, executor, pool);
        pool->thread_count += !problem;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return problem;
}

td_status td_executors_new(size_t threads, void (*idle_task)(void *), void *idle_task_context,
                           td_executors **pool, td_error *err)
{
    pthread_key_t key = 0;
    if (pthread_key_create(&key, NULL) != 0)
        return td_fail(err, TD_LIMIT, "cannot start threads: the process has no key left for them");
    td_executors *made = td_allocate(1, sizeof *made + threads * sizeof(pthread_t));
    made->cancelled = key;
    made->spin = td_spin_init();
    made->idle_task = idle_task;
    made->idle_task_context = idle_task_context;
    /* A loop's caller and its helpers want the lock at the same moments, and hold it for far less
     * time than it takes to wake one who has slept for it. So they spin for it first. */
    pthread_mutexattr_t adaptive;
    pthread_mutexattr_init(&adaptive);
    pthread_mutexattr_settype(&adaptive, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(&made->lock, &adaptive);
    pthread_mutexattr_destroy(&adaptive);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&made->work, &monotonic);
    pthread_cond_init(&made->helper_left, &monotonic);
    pthread_condattr_destroy(&monotonic);

    int problem = start_threads(made, threads);
    if (problem) {
        td_executors_free(made);
        return td_fail(err, TD_LIMIT, "cannot start %zu threads: %s", threads, strerror(problem));
    }
    *pool = made;
    return TD_OK;
}

void td_executors_free(td_executors *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->work);
    pthread_cond_destroy(&pool->helper_left);
    pthread_mutex_destroy(&pool->lock);
    td_fair_free(&pool->jobs);
    pthread_key_delete(pool->cancelled);
    free(pool);
}

void td_executors_submit(td_executors *pool, td_work_item *job)
{
    pthread_mutex_lock(&pool->lock);
    td_fair_add(&pool->jobs, &job->queued, job->client);
    size_t coming = announce(pool);
    pthread_mutex_unlock(&pool->lock);
    if (coming == 0)
        pthread_cond_signal(&pool->work);
}

bool td_executors_cancelled(const td_executors *pool)
{
    return is_set(pthread_getspecific(pool->cancelled));
}

/* The caller can finish the loop alone, and waits only for pieces that are already running. So a
 * busy pool slows a loop down but never blocks it. */
void td_executors_for(td_executors *pool, int64_t count, int64_t grain, td_piece *piece,
                      void *context)
{
    loop l = {piece, context, count, grain, (count - 1) / grain + 1, .seats_taken = 1};
    l.cancelled = pthread_getspecific(pool->cancelled);
    size_t invited = TD_MIN(pool->thread_count, (size_t)l.pieces) - 1;
    if (invited == 0) {
        run_pieces(&l, 0);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    l.next = pool->loops;
    pool->loops = &l;
    size_t coming = announce(pool);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = coming; i < invited; i++)
        pthread_cond_signal(&pool->work);

    run_pieces(&l, 0);

    pthread_mutex_lock(&pool->lock);
    loop **link = &pool->loops;
    while (*link != &l)
        link = &(*link)->next;
    *link = l.next;
    wait_for_helpers(pool, &l);
    pthread_mutex_unlock(&pool->lock);
}

void td_executors_request_idle_task(td_executors *pool)
{
    pthread_mutex_lock(&pool->lock);
    if (!pool->idle_task_due)
        pthread_cond_signal(&pool->work);
    pool->idle_task_due = true;
    pthread_mutex_unlock(&pool->lock);
}
