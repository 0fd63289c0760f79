#include "daemon/server/handlers/support/builtins.h"

#include <stdio.h>
#include <string.h>

#include "daemon/functions/getitem.h"
#include "daemon/server/handlers/support/leaves.h"
#include "daemon/server/handlers/support/packed.h"

static void free_function(td_function *function)
{
    free(function);
}

static const struct {
    const char *name;
    td_function_kind kind;
} functions[] = {
    {"getitem", {"built in", td_getitem_start, td_getitem_clear, free_function}},
    {"keys", {"built in", td_keys_start, NULL, free_function}},
    {"pack", {"built in", td_packed_call, td_packed_call_clear, free_function}},
    {"history", {"built in", td_packed_history, NULL, free_function}},
    {"backward", {"built in", td_packed_backward, td_packed_backward_clear, free_function}},
    {"take_gradients", {"built in", td_leaves_take_gradients, NULL, free_function}},
    {"set_gradients", {"built in", td_leaves_set_gradients, NULL, free_function}},
    {"set_leaf", {"built in", td_leaves_set_value, td_leaves_unlock, free_function}},
    {"get_optimizer_state", {"built in", td_leaves_get_state, td_leaves_unlock, free_function}},
    {"set_optimizer_state", {"built in", td_leaves_set_state, td_leaves_unlock, free_function}},
};

td_function *td_builtin_function_new(const char *name)
{
    for (size_t i = 0; i < TD_COUNT(functions); i++) {
        if (strcmp(name, functions[i].name) != 0)
            continue;
        td_function *function = TD_NEW(td_function);
        *function = (td_function){1, &functions[i].kind};
        snprintf(function->name, sizeof function->name, "%s", name);
        return function;
    }
    return NULL;
}
