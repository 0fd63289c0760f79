#include "daemon/functions/python/host.h"

#include <event2/event.h>
#include <string.h>

#include "common/clock.h"
#include "daemon/functions/python/methods.h"

/* Whether to go on: false after a failure, or when the worker is told to stop. */
static bool run_loop(td_python *python)
{
    event_base_loop(python->store->base, EVLOOP_ONCE);
    return !python->start_failure && !event_base_got_break(python->store->base);
}

/* It is described by its name, its signature, its summary and its kind. */
static td_status install(td_python *python, const td_value *described, td_error *err)
{
    static const struct {
        const char *name;
        const td_function_kind *kind;
        td_python_derivative derivative;
    } kinds[] = {
        {"plain", &td_python_calling, TD_WITHOUT_BACKWARD},
        {"backward", &td_python_calling, TD_OWN_BACKWARD},
        {"torch", &td_python_calling, TD_TORCH_GRAPH},
        {"module", &td_python_creating},
    };
    TD_TRY(td_python_expect(described, "ssss", err));
    const td_value *items = described->items;
    for (size_t i = 0; i < TD_COUNT(kinds); i++) {
        td_python_description description = {kinds[i].kind, items[0].string, items[1].string,
                                             items[2].string, kinds[i].derivative};
        if (strcmp(kinds[i].name, items[3].string) == 0)
            return td_python_install(python, NULL, &description, err);
    }
    return td_python_protocol_error(err);
}

/* ---- The config's instances */

typedef struct creation_task {
    td_task task;
    td_creation creation;
} creation_task;

static td_status begin_creation(void *self, td_error *err)
{
    creation_task *c = self;
    return td_creation_begin(&c->creation, &c->task, err);
}

static void end_creation(td_task *task, const td_error *failure)
{
    if (failure)
        td_python_pool_fail_start(
            TD_CONTAINER(task, creation_task, task)->creation.instance->python, failure);
}

static void free_creation(td_task *task)
{
    creation_task *c = TD_CONTAINER(task, creation_task, task);
    td_creation_clear(&c->creation);
    free(c);
}

/* It is described by its name and its recipe. */
static td_status create_configured(td_python *python, td_value *described, td_error *err)
{
    static const td_task_kind kind = {.ended = end_creation, .free = free_creation};
    TD_TRY(td_python_expect(described, "sm", err));
    td_instance *instance =
        td_instance_new(python, described->items[0].string, td_python_take(&described->items[1]));
    instance->permanent = true;
    creation_task *c = TD_NEW(creation_task);
    c->creation = (td_creation){instance, .reservation.unlimited = true};
    td_task_start(&c->task, &kind, python->store->scheduler, instance->name, TD_NO_DEADLINE,
                  begin_creation, c);
    return TD_OK;
}

static bool have_all_started(const td_python *python)
{
    for (size_t i = 0; i < python->settings->processes; i++) {
        if (!python->children[i].has_started)
            return false;
    }
    return true;
}

/* It leaves a failure of a process in `start_failure`. */
static td_status start(td_python *python, td_error *err)
{
    while (!have_all_started(python)) {
        if (python->start_failure || !run_loop(python))
            return TD_OK;
    }
    const td_value *functions = &python->catalogue.items[0];
    const td_value *instances = &python->catalogue.items[1];
    for (size_t i = 0; i < functions->count; i++)
        TD_TRY(install(python, &functions->items[i], err));
    for (size_t i = 0; i < instances->count; i++)
        TD_TRY(create_configured(python, &instances->items[i], err));
    while (td_scheduler_task_count(python->store->scheduler) && run_loop(python))
        continue;
    return TD_OK;
}

td_status td_python_start(td_functions *functions, const td_python_settings *settings,
                          td_python_log log, td_python **python, td_error *err)
{
    if (!settings->modules && settings->instances)
        return td_fail(err, TD_INVALID, "python-instances is set, but python-modules is not");
    if (!settings->modules)
        return TD_OK;
    td_python *made = *python = td_python_pool_new(functions, settings, log);
    TD_TRY(start(made, err));
    td_value_clear(&made->catalogue);
    if (made->start_failure)
        return td_fail(err, made->start_failure->status, "%s", made->start_failure->message);
    made->serving = true;
    return TD_OK;
}
