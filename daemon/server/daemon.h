/* Starts a worker from its config, runs its event loop, and stops it. */
#pragma once

#include "daemon/server/config.h"

/* Serves until it is told to stop. It completes the settings, and fails only while it starts. */
td_status td_daemon_run(td_config *config, td_error *err);

/* Reads what a start or a reload would read of certificates and addresses, and changes nothing. */
td_status td_daemon_check(const td_config *config, td_error *err);
