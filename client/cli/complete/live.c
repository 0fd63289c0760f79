#include "client/cli/complete/live.h"

#include <ctype.h>
#include <string.h>

#include "client/cli/listing.h"
#include "common/clock.h"
#include "common/memory.h"

typedef struct list_query {
    tensord_future *(*request)(tensord_client *client, const char *worker, const char *subject,
                               const char *after);
    void (*add)(td_candidates *candidates, const char *worker, const tensord_value *item);
    const char *subject;
} list_query;

static size_t count_workers(td_candidates *candidates)
{
    td_error ignored;
    if (td_session_connect(candidates->session, &ignored) != TD_OK)
        return 0;
    return tensord_worker_count(candidates->session->client);
}

/* Takes the future of the first page. */
static void add_pages(td_candidates *candidates, const list_query *q, const char *worker,
                      tensord_future *future)
{
    while (future) {
        td_future_await(future, candidates->deadline);
        if (!tensord_future_done(future))
            tensord_future_abandon(future);
        TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
        if (tensord_future_finish(TD_TAKE(future), &page, NULL) != TENSORD_OK)
            return;
        const tensord_value *items = tensord_value_find(page, "items");
        for (size_t i = 0; i < tensord_value_count(items); i++)
            q->add(candidates, worker, tensord_value_item(items, i));
        const char *after = tensord_value_text(tensord_value_find(page, "next"));
        if (after && !td_candidates_are_full(candidates) && td_now() < candidates->deadline)
            future = q->request(candidates->session->client, worker, q->subject, after);
    }
}

/* Asks the worker whose name `named` starts with, or for NULL all at once. */
static void query_workers(td_candidates *candidates, const list_query *q, const char *named)
{
    size_t count = count_workers(candidates);
    tensord_client *client = candidates->session->client;
    TD_AUTO_FREE tensord_future **futures = TD_NEW_ARRAY(tensord_future *, count + 1);
    TD_AUTO_FREE char *only = named ? td_format("%.*s", (int)strcspn(named, ":,"), named) : NULL;
    for (size_t i = 0; i < count; i++) {
        const char *worker = tensord_worker_name(client, i);
        if (!only || strcmp(worker, only) == 0)
            futures[i] = q->request(client, worker, q->subject, NULL);
    }
    for (size_t i = 0; i < count; i++)
        add_pages(candidates, q, tensord_worker_name(client, i), futures[i]);
}

static void complete_workers(td_candidates *candidates, const char *suffix)
{
    size_t count = count_workers(candidates);
    for (size_t i = 0; i < count; i++) {
        const char *worker = tensord_worker_name(candidates->session->client, i);
        TD_AUTO_FREE char *word = td_format("%s%s", worker, suffix);
        td_candidates_add(candidates, word, NULL);
    }
}

void td_complete_workers(td_candidates *candidates)
{
    complete_workers(candidates, "");
}

static tensord_future *request_references(tensord_client *client, const char *worker,
                                          const char *subject, const char *after)
{
    return tensord_list_references_async(client, worker, NULL, after, NULL);
}

static void add_reference(td_candidates *candidates, const char *worker, const tensord_value *item)
{
    TD_AUTO_FREE char *word = td_format("%s:%s", worker, td_field_text(item, "key"));
    td_candidates_add(candidates, word, NULL);
}

void td_complete_references(td_candidates *candidates)
{
    const char *typed = td_candidates_typed(candidates);
    if (strchr(typed, ':'))
        query_workers(candidates, &(list_query){request_references, add_reference}, typed);
    else
        complete_workers(candidates, ":");
}

static tensord_future *request_ops(tensord_client *client, const char *worker, const char *subject,
                                   const char *after)
{
    return tensord_list_ops_async(client, worker, subject, NULL);
}

static void add_op(td_candidates *candidates, const char *worker, const tensord_value *item)
{
    td_candidates_add(candidates, td_field_text(item, "name"), td_field_text(item, "summary"));
}

static void add_function(td_candidates *candidates, const char *worker, const tensord_value *item)
{
    if (*td_field_text(item, "language"))
        add_op(candidates, worker, item);
}

void td_complete_ops(td_candidates *candidates)
{
    query_workers(candidates, &(list_query){request_ops, add_op}, candidates->position->worker);
}

void td_complete_functions(td_candidates *candidates)
{
    query_workers(candidates, &(list_query){request_ops, add_function},
                  candidates->position->worker);
}

/* In "sum(Tensor input, int[]? dim=None) -> Tensor", a name follows a space and ends a parameter.
 */
static void add_parameters(td_candidates *candidates, const char *worker, const tensord_value *item)
{
    bool in_results = false;
    for (const char *c = td_field_text(item, "signatures"); *c; c++) {
        in_results = *c != '\n' && (in_results || *c == '>');
        if (in_results || *c != ' ' || !isalpha((unsigned char)c[1]))
            continue;
        int length = 1;
        while (isalnum((unsigned char)c[length + 1]) || c[length + 1] == '_')
            length++;
        TD_AUTO_FREE char *word = td_format("%.*s=", length, c + 1);
        if (c[length + 1] && strchr(",)=", c[length + 1]))
            td_candidates_add(candidates, word, NULL);
    }
}

void td_complete_keywords(td_candidates *candidates)
{
    const td_position *position = candidates->position;
    if (position->op && position->worker)
        query_workers(candidates, &(list_query){request_ops, add_parameters, position->op},
                      position->worker);
}

static void add_id(td_candidates *candidates, const char *worker, const tensord_value *item)
{
    td_candidates_add(candidates, td_field_text(item, "id"), td_field_text(item, "function"));
}

static tensord_future *request_contexts(tensord_client *client, const char *worker,
                                        const char *subject, const char *after)
{
    return tensord_list_contexts_async(client, worker, after, NULL);
}

void td_complete_contexts(td_candidates *candidates)
{
    query_workers(candidates, &(list_query){request_contexts, add_id}, NULL);
}

static tensord_future *request_hooks(tensord_client *client, const char *worker,
                                     const char *subject, const char *after)
{
    return tensord_list_hooks_async(client, worker, NULL, after, NULL);
}

void td_complete_hooks(td_candidates *candidates)
{
    query_workers(candidates, &(list_query){request_hooks, add_id}, NULL);
}

static tensord_future *request_tags(tensord_client *client, const char *worker, const char *subject,
                                    const char *after)
{
    return tensord_list_tags_async(client, NULL, &worker, 1, NULL);
}

static void add_tag(td_candidates *candidates, const char *worker, const tensord_value *item)
{
    td_candidates_add(candidates, td_field_text(item, "tag"), td_field_text(item, "saved"));
}

void td_complete_tags(td_candidates *candidates)
{
    query_workers(candidates, &(list_query){request_tags, add_tag}, NULL);
}
