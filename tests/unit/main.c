#include "tests/unit/main.h"

#include <signal.h>
#include <stdlib.h>

int main(void)
{
    /* Check's own four seconds are too few under a sanitizer on a busy machine. */
    setenv("CK_DEFAULT_TIMEOUT", "120", 0);
    signal(SIGPIPE, SIG_IGN);
    SRunner *runner = srunner_create(NULL);
    td_test_suites(runner);
    srunner_run_all(runner, CK_ENV);
    int run = srunner_ntests_run(runner);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return run > 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
