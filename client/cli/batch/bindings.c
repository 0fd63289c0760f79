#include "client/cli/batch/bindings.h"

#include <ctype.h>
#include <string.h>
#include <uthash.h>

#include "client/cli/job.h"
#include "common/memory.h"
#include "common/suggest.h"

struct td_binding {
    char *name;
    tensord_ref *ref; /* or else a job, and the index of its result */
    td_job *job;
    size_t index;
    UT_hash_handle hh;
};

size_t td_identifier_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return isdigit((unsigned char)text[0]) ? 0 : length;
}

static td_binding *find(const td_bindings *bindings, const char *name, size_t length)
{
    td_binding *binding = NULL;
    HASH_FIND(hh, bindings->table, name, length, binding);
    return binding;
}

static void release(td_binding *binding)
{
    tensord_ref_release(TD_TAKE(binding->ref));
    td_job_unref(TD_TAKE(binding->job));
}

void td_bindings_set(td_bindings *bindings, const char *name, td_job *job, size_t index)
{
    size_t length = strlen(name);
    td_binding *binding = find(bindings, name, length);
    if (!binding) {
        binding = TD_NEW(td_binding);
        binding->name = td_strdup(name);
        HASH_ADD_KEYPTR(hh, bindings->table, binding->name, length, binding);
    }
    release(binding);
    binding->index = index;
    if (job->promised && job->promised[index])
        binding->ref = tensord_ref_retain(job->promised[index]);
    else
        binding->job = td_job_ref(job);
}

td_status td_bindings_get(const td_bindings *bindings, const char *word, td_bound *bound,
                          td_error *err)
{
    const char *name = word + 1;
    const td_binding *binding = find(bindings, name, strlen(name));
    if (!binding) {
        td_suggestion suggestion = {.typed = name};
        for (const td_binding *known = bindings->table; known; known = known->hh.next)
            td_suggestion_offer(&suggestion, known->name);
        return td_fail(err, TD_INVALID, "no earlier line binds %.100s%s", word,
                       td_suggestion_hint(&suggestion));
    }
    *bound = (td_bound){.ref = binding->ref, .source = binding->job};
    if (binding->job) {
        const tensord_value *results = tensord_future_result(binding->job->future);
        bound->value = tensord_value_item(results, binding->index);
        bound->ref = tensord_value_ref(bound->value);
    }
    return TD_OK;
}

bool td_bindings_await_value(const td_bindings *bindings, const char *word)
{
    for (const char *mark = strchr(word, '%'); mark; mark = strchr(mark + 1, '%')) {
        const td_binding *binding = find(bindings, mark + 1, td_identifier_length(mark + 1));
        if (binding && binding->job && !binding->job->delivered)
            return true;
    }
    return false;
}

void td_bindings_clear(td_bindings *bindings)
{
    TD_HASH_DRAIN(binding, bindings->table) {
        release(binding);
        free(binding->name);
        free(binding);
    }
}
