/* tensord: the worker daemon. */
#include <string.h>

#include "common/memory.h"
#include "daemon/server/daemon.h"
#include "daemon/server/log.h"

/* Whether the switch was among the arguments, which it then leaves. */
static bool take_switch(const char *name, int *argc, char **argv)
{
    int given = *argc;
    *argc = 1;
    for (int i = 1; i < given; i++) {
        if (strcmp(argv[i], name) != 0)
            argv[(*argc)++] = argv[i];
    }
    return *argc < given;
}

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
    bool check = take_switch("--check", &argc, argv);
    td_error err;
    TD_CLEANUP(td_config_clear) td_config config = {0};
    if (td_config_load(argc, argv, &config, &err) == TD_OK &&
        (check ? td_daemon_check(&config, &err) : td_daemon_run(&config, &err)) == TD_OK)
        return 0;
    td_log_failure((td_log_format)config.log_format, err.message);
    return (int)err.status;
}
