/* tensord: the worker daemon. */
#include <string.h>

#include "common/memory.h"
#include "daemon/server/daemon.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            td_config_print_help(stdout);
            return 0;
        }
        if (strcmp(argv[i], "--version") == 0) {
            puts("tensord " TD_VERSION);
            return 0;
        }
    }
    td_error err;
    TD_CLEANUP(td_config_clear) td_config config = {0};
    if (td_config_load(argc, argv, &config, &err) == TD_OK && td_daemon_run(&config, &err) == TD_OK)
        return 0;
    fprintf(stderr, "tensord: %s\n", err.message);
    return (int)err.status;
}
