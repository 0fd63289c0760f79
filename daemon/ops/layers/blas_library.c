/* Loads the BLAS library. OpenBLAS reads its settings from the environment as it loads: linked in
 * the usual way, it would start a thread for each core before we could object. So we load it
 * ourselves. Any other CBLAS is simply linked. */
#include "daemon/ops/layers/blas_library.h"

#include <dlfcn.h>
#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>

#include "common/memory.h"
#include "daemon/ops/blas.h"

#ifdef TD_OPENBLAS_FILE

/* Written once, before main(), but for the semaphore. */
static struct {
    td_blas_library functions;
    bool ready, slow;
    char name[256];
    unsigned most_callers;
    sem_t room; /* for more callers */
} loaded;       /* NOLINT(cppcoreguidelines-avoid-non-const-global-variables) */

/* The kernels that suit this processor, or NULL to let OpenBLAS choose. It goes by model numbers,
 * and takes its slowest kernels on any processor that is newer than itself. */
static const char *best_core(void)
{
#ifdef __x86_64__
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return "SkylakeX";
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return "Haswell";
#endif
    return NULL;
}

static void set_variable(const char *name, const char *value)
{
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

/* Leaves the environment as it was, for the sake of child processes. */
static void *open_library(void)
{
    TD_AUTO_FREE char *threads = td_strdup(getenv("OPENBLAS_NUM_THREADS"));
    TD_AUTO_FREE char *core = td_strdup(getenv("OPENBLAS_CORETYPE"));
    set_variable("OPENBLAS_NUM_THREADS", "1");
    set_variable("OPENBLAS_CORETYPE", core ? core : best_core());
    void *library = dlopen(TD_OPENBLAS_FILE, RTLD_NOW | RTLD_LOCAL);
    set_variable("OPENBLAS_NUM_THREADS", threads);
    set_variable("OPENBLAS_CORETYPE", core);
    return library;
}

/* OpenBLAS has a fixed table of buffers, one for each caller, and crashes when that is full. It has
 * two entries for each thread that the build allows. OpenMP builds keep up to half for themselves.
 */
static unsigned most_callers(const char *config, bool openmp)
{
    static const char key[] = "MAX_THREADS=";
    const char *found = strstr(config, key);
    unsigned threads = found ? (unsigned)strtoul(found + strlen(key), NULL, 10) : 0;
    return TD_MAX(threads, 1U) * (openmp ? 1 : 2);
}

#define FIND(library, name) ((__typeof__(name) *)dlsym((library), #name))

/* Only before main() is it safe to change the environment. */
__attribute__((constructor)) static void load(void)
{
    loaded.slow = true;
    void *library = open_library();
    if (!library) {
        (void)snprintf(loaded.name, sizeof loaded.name, "plain loops (%s)", dlerror());
        return;
    }
    td_blas_library found = {FIND(library, cblas_sgemm), FIND(library, cblas_dgemm),
                             FIND(library, cblas_sgemv), FIND(library, cblas_dgemv)};
    char *(*core)(void) = (char *(*)(void))dlsym(library, "openblas_get_corename");
    int (*parallel)(void) = (int (*)(void))dlsym(library, "openblas_get_parallel");
    char *(*config)(void) = (char *(*)(void))dlsym(library, "openblas_get_config");
    /* The serial build is not safe to call from several threads. */
    if (!found.sgemm || !found.dgemm || !found.sgemv || !found.dgemv || !core || !parallel ||
        !config || parallel() == 0) {
        (void)snprintf(loaded.name, sizeof loaded.name,
                       "plain loops (%s is not a thread-safe build with CBLAS)", TD_OPENBLAS_FILE);
        return;
    }
    loaded.functions = found;
    loaded.most_callers = most_callers(config(), parallel() == 2);
    sem_init(&loaded.room, 0, loaded.most_callers);
    loaded.ready = true;
    loaded.slow = strcmp(core(), "Prescott") == 0;
    (void)snprintf(loaded.name, sizeof loaded.name, "OpenBLAS %s", core());
}

const td_blas_library *td_blas(void)
{
    return loaded.ready ? &loaded.functions : NULL;
}

bool td_blas_enter(size_t threads)
{
    /* Counting makes processors contend. Half is left for the threads that are not executors. */
    if (threads < loaded.most_callers / 2)
        return false;
    while (sem_wait(&loaded.room) != 0 && errno == EINTR) {
    }
    return true;
}

void td_blas_leave(void)
{
    sem_post(&loaded.room);
}

td_blas_core td_blas_core_in_use(void)
{
    return (td_blas_core){loaded.name, loaded.slow};
}

#else

const td_blas_library *td_blas(void)
{
    static const td_blas_library linked = {cblas_sgemm, cblas_dgemm, cblas_sgemv, cblas_dgemv};
    return &linked;
}

bool td_blas_enter(size_t threads)
{
    return false;
}

void td_blas_leave(void)
{
}

td_blas_core td_blas_core_in_use(void)
{
    return (td_blas_core){TD_BLAS_NAME, false};
}

#endif
