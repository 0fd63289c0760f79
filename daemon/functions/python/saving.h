/* Instances in a checkpoint. Their parameters and buffers are saved as the references that they
 * are, so this is the rest: what a process needs to build one again. Loop thread only. */
#pragma once

#include "daemon/functions/python/host.h"
#include "daemon/ops/value.h"

/* A list, with a map for each instance of a module. */
td_value td_instances_describe(const td_functions *functions);

/* Whether the function is an instance of a plain class, which cannot be saved. */
bool td_instances_is_plain(const td_function *function);

/* Whether such a list, from a file, can be restored. `python` may be NULL here and below. */
td_status td_instances_check(const td_functions *functions, const td_python *python,
                             const td_value *saved, td_error *err);

/* Whether a restored function may have that name: the operator has installed none that does. */
td_status td_instances_check_name(const td_functions *functions, const char *name, td_error *err);

/* Whether it is the name of a parameter or a buffer of an instance that the config made. */
bool td_instances_need(const td_functions *functions, const char *key);

/* Replaces the instances that requests made, and sets the modes of the config's. It asks no
 * process: each builds its instances at their next call. */
td_status td_instances_restore(td_python *python, const td_value *saved, td_error *err);
