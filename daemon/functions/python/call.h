/* Installs Python functions, and passes their calls to a process. Loop thread only. */
#pragma once

#include "daemon/functions/function.h"
#include "daemon/functions/python/pool.h"

typedef struct td_instance td_instance;

typedef enum td_python_derivative {
    TD_WITHOUT_BACKWARD,
    TD_OWN_BACKWARD, /* any process can run it, given the call's arguments */
    TD_TORCH_GRAPH,  /* the process that made the call holds its graph */
} td_python_derivative;

typedef struct td_python_function {
    td_function base;
    td_python *python;
    td_python_derivative derivative;
    td_instance *instance; /* NULL unless it is a method */
    char *target;          /* its name in the process */
} td_python_function;

typedef struct td_python_description {
    const td_function_kind *kind;
    const char *target; /* a method's is "" for the instance itself */
    const char *signature;
    const char *summary;
    td_python_derivative derivative;
} td_python_description;

/* Adds a function, or with an instance a method. A name that is taken is an error. */
td_status td_python_install(td_python *python, td_instance *instance,
                            const td_python_description *description, td_error *err);

/* For every kind of them. */
void td_python_function_free(td_function *function);

/* The kind that passes a call to a process. */
extern const td_function_kind td_python_calling;

/* Adds a function's name and the invocation's arguments, from `first` on, to a map. */
td_status td_python_describe_call(const td_invocation *invocation, size_t first, td_value *map,
                                  td_error *err);
