#include "daemon/server/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "common/cluster.h"
#include "common/memory.h"
#include "daemon/server/quantity.h"

typedef struct launcher {
    const char *rank;
    const char *size;
    const char *local_size;
} launcher;

/* Launchers nest, and the innermost counts: srun may start mpirun, and either may start torchrun.
 */
static const launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_TASKS_PER_NODE"},
};

static td_status read_place(const launcher *names, const char *rank, const char *size,
                            td_launch *launch, td_error *err)
{
    uint64_t count = 0, index = 0;
    if (td_parse_count(size, TD_MAX_WORKERS, &count, err) != TD_OK)
        return td_error_prefix(err, "%s", names->size);
    if (strcmp(rank, "0") != 0 && td_parse_count(rank, count - 1, &index, err) != TD_OK)
        return td_fail(err, TD_INVALID, "%s: '%s' is not a rank from 0 to %zu", names->rank, rank,
                       (size_t)count - 1);
    *launch = (td_launch){index, count};
    return TD_OK;
}

td_status td_launch_find(const td_config *config, td_launch *launch, td_error *err)
{
    if (!config->rank != !config->world_size)
        return td_fail(err, TD_INVALID, "'rank' and 'world-size' go together");
    if (config->rank)
        return read_place(&(launcher){"rank", "world-size"}, config->rank, config->world_size,
                          launch, err);
    for (const launcher *l = launchers; l < launchers + TD_COUNT(launchers); l++) {
        const char *rank = getenv(l->rank), *size = getenv(l->size), *local = getenv(l->local_size);
        if (!rank || !size)
            continue;
        TD_TRY(read_place(l, rank, size, launch, err));
        /* Slurm writes "4(x2),3". The first host's count stands for all. */
        launch->local_size = local ? strtoul(local, NULL, 10) : 0;
        return TD_OK;
    }
    return td_fail(err, TD_INVALID,
                   "no launcher has set a rank: start tensord with mpirun, srun or torchrun, or "
                   "give --rank and --world-size");
}
