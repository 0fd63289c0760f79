/* Creates an instance, and installs its methods. Loop thread only. */
#pragma once

#include "daemon/functions/python/instance.h"

/* Its owner embeds it, zeroed, and fills the first three fields. */
typedef struct td_creation {
    td_instance *instance; /* it owns this reference */
    td_continuation then;  /* optional; gets `self`, once the instance serves */
    void *self;

    td_reservation reservation;
} td_creation;

td_status td_creation_begin(td_creation *creation, td_task *task, td_error *err);
void td_creation_clear(td_creation *creation);

/* Adds its functions to the worker's. Each of `methods` is a name, a signature and a summary. */
td_status td_instance_install(td_instance *instance, const td_value *methods, td_error *err);
void td_instance_uninstall(td_instance *instance);

/* The kind of a marked module. Calling it creates an instance. */
extern const td_function_kind td_python_creating;
