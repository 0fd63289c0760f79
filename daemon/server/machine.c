#include "daemon/server/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/memory.h"

size_t td_machine_cpus(size_t sharers)
{
    cpu_set_t allowed;
    long count = sysconf(_SC_NPROCESSORS_ONLN) / (long)TD_MAX(sharers, 1);
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = TD_MIN(count, CPU_COUNT(&allowed));
    return count < 1 ? 1 : (size_t)count;
}

/* The first line that starts with `prefix`, without its newline. */
static bool read_line(const char *path, const char *prefix, char *line, int size)
{
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(line, size, file))
        found = strncmp(line, prefix, strlen(prefix)) == 0;
    if (file)
        fclose(file);
    if (found)
        line[strcspn(line, "\n")] = '\0';
    return found;
}

uint64_t td_machine_memory(void)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    char group[1024], limit[32];
    if (!read_line("/proc/self/cgroup", "0::/", group, sizeof group))
        return memory;
    /* Each group up to the root may have a limit. "max" reads as 0. */
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        TD_AUTO_FREE char *path = td_format("/sys/fs/cgroup%s/memory.max", group + 3);
        uint64_t most = read_line(path, "", limit, sizeof limit) ? strtoull(limit, NULL, 10) : 0;
        if (most && most < memory)
            memory = most;
    }
    return memory;
}

uint64_t td_machine_resident_bytes(void)
{
    char line[64];
    if (!read_line("/proc/self/status", "VmRSS:", line, sizeof line))
        return 0;
    return strtoull(line + strlen("VmRSS:"), NULL, 10) * 1024;
}

int64_t td_machine_cpu_time(void)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec * TD_SECOND + used.tv_nsec / 1000;
}

char *td_machine_cuda_module(void)
{
    static const char *const folders[] = {"", "/../lib/tensord"};
    const char *named = getenv("TENSORD_CUDA_MODULE");
    if (named)
        return *named ? td_strdup(named) : NULL;
    TD_AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    for (size_t i = 0; program && i < TD_COUNT(folders); i++) {
        int length = (int)(strrchr(program, '/') - program);
        char *path = td_format("%.*s%s/libtensord-cuda.so", length, program, folders[i]);
        if (access(path, F_OK) == 0)
            return path;
        free(path);
    }
    return NULL;
}

void td_machine_allow_more_files(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

uint64_t td_machine_files(void)
{
    struct rlimit files;
    return getrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_cur : UINT64_MAX;
}

td_status td_machine_lock_pid_file(const char *path, td_error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (fd < 0)
        return td_fail(err, TD_FAILED, "%s: %s", path, strerror(errno));
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(fd, F_SETLK, &lock) == 0 && ftruncate(fd, 0) == 0 &&
        dprintf(fd, "%d\n", (int)getpid()) > 0)
        return TD_OK;
    bool taken = errno == EAGAIN || errno == EACCES;
    td_error_set(err, TD_FAILED, "%s: %s", path,
                 taken ? "this worker is already running" : strerror(errno));
    close(fd);
    return TD_FAILED;
}
