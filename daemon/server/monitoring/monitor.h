/* Tells the outside how the worker is: systemd, and whoever asks the metrics port. Loop thread
 * only. */
#pragma once

#include "daemon/server/config.h"
#include "daemon/server/log.h"
#include "daemon/server/monitoring/systemd.h"
#include "daemon/server/worker.h"

typedef struct td_monitor td_monitor;

/* It borrows all of these. The worker counts as starting. */
td_status td_monitor_new(td_worker *worker, const td_config *config, const td_log *log,
                         const td_systemd *systemd, td_monitor **monitor, td_error *err);

/* Each accepts NULL. While it starts and once it stops, the loop may stand still for hours. */
void td_monitor_serving(td_monitor *monitor);
void td_monitor_stopping(td_monitor *monitor);
void td_monitor_free(td_monitor *monitor);
