#include "client/cli/complete/live.h"

#include <ctype.h>
#include <string.h>

#include "client/cli/listing.h"
#include "common/clock.h"
#include "common/memory.h"

typedef struct question {
    tensord_future *(*ask)(tensord_client *client, const char *worker, const char *subject,
                           const char *after);
    void (*offer)(td_offers *offers, const char *worker, const tensord_value *item);
    const char *subject;
} question;

static size_t count_workers(td_offers *offers)
{
    td_error ignored;
    if (td_session_connect(offers->session, &ignored) != TD_OK)
        return 0;
    return tensord_worker_count(offers->session->client);
}

/* Takes the future of the first page. */
static void offer_pages(td_offers *offers, const question *q, const char *worker,
                        tensord_future *future)
{
    while (future) {
        td_future_await(future, offers->deadline);
        if (!tensord_future_done(future))
            tensord_future_abandon(future);
        TD_CLEANUP(td_result_cleanup) tensord_value *page = NULL;
        if (tensord_future_finish(TD_TAKE(future), &page, NULL) != TENSORD_OK)
            return;
        const tensord_value *items = tensord_value_find(page, "items");
        for (size_t i = 0; i < tensord_value_count(items); i++)
            q->offer(offers, worker, tensord_value_item(items, i));
        const char *after = tensord_value_text(tensord_value_find(page, "next"));
        if (after && !td_offers_are_full(offers) && td_now() < offers->deadline)
            future = q->ask(offers->session->client, worker, q->subject, after);
    }
}

/* Asks the worker whose name `named` starts with, or for NULL all at once. */
static void survey(td_offers *offers, const question *q, const char *named)
{
    size_t count = count_workers(offers);
    tensord_client *client = offers->session->client;
    TD_AUTO_FREE tensord_future **futures = TD_NEW_ARRAY(tensord_future *, count + 1);
    TD_AUTO_FREE char *only = named ? td_format("%.*s", (int)strcspn(named, ":,"), named) : NULL;
    for (size_t i = 0; i < count; i++) {
        const char *worker = tensord_worker_name(client, i);
        if (!only || strcmp(worker, only) == 0)
            futures[i] = q->ask(client, worker, q->subject, NULL);
    }
    for (size_t i = 0; i < count; i++)
        offer_pages(offers, q, tensord_worker_name(client, i), futures[i]);
}

static void offer_workers(td_offers *offers, const char *suffix)
{
    size_t count = count_workers(offers);
    for (size_t i = 0; i < count; i++) {
        const char *worker = tensord_worker_name(offers->session->client, i);
        TD_AUTO_FREE char *word = td_format("%s%s", worker, suffix);
        td_offer(offers, word, NULL);
    }
}

void td_offer_workers(td_offers *offers)
{
    offer_workers(offers, "");
}

static tensord_future *ask_references(tensord_client *client, const char *worker,
                                      const char *subject, const char *after)
{
    return tensord_list_references_async(client, worker, NULL, after, NULL);
}

static void offer_reference(td_offers *offers, const char *worker, const tensord_value *item)
{
    TD_AUTO_FREE char *word = td_format("%s:%s", worker, td_field_text(item, "key"));
    td_offer(offers, word, NULL);
}

void td_offer_references(td_offers *offers)
{
    const char *typed = td_offers_typed(offers);
    if (strchr(typed, ':'))
        survey(offers, &(question){ask_references, offer_reference}, typed);
    else
        offer_workers(offers, ":");
}

static tensord_future *ask_ops(tensord_client *client, const char *worker, const char *subject,
                               const char *after)
{
    return tensord_list_ops_async(client, worker, subject, NULL);
}

static void offer_op(td_offers *offers, const char *worker, const tensord_value *item)
{
    td_offer(offers, td_field_text(item, "name"), td_field_text(item, "summary"));
}

static void offer_function(td_offers *offers, const char *worker, const tensord_value *item)
{
    if (*td_field_text(item, "language"))
        offer_op(offers, worker, item);
}

void td_offer_ops(td_offers *offers)
{
    survey(offers, &(question){ask_ops, offer_op}, offers->place->worker);
}

void td_offer_functions(td_offers *offers)
{
    survey(offers, &(question){ask_ops, offer_function}, offers->place->worker);
}

/* In "sum(Tensor input, int[]? dim=None) -> Tensor", a name follows a space and ends a parameter.
 */
static void offer_parameters(td_offers *offers, const char *worker, const tensord_value *item)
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
            td_offer(offers, word, NULL);
    }
}

void td_offer_keywords(td_offers *offers)
{
    const td_place *place = offers->place;
    if (place->op && place->worker)
        survey(offers, &(question){ask_ops, offer_parameters, place->op}, place->worker);
}

static void offer_id(td_offers *offers, const char *worker, const tensord_value *item)
{
    td_offer(offers, td_field_text(item, "id"), td_field_text(item, "function"));
}

static tensord_future *ask_contexts(tensord_client *client, const char *worker, const char *subject,
                                    const char *after)
{
    return tensord_list_contexts_async(client, worker, after, NULL);
}

void td_offer_contexts(td_offers *offers)
{
    survey(offers, &(question){ask_contexts, offer_id}, NULL);
}

static tensord_future *ask_hooks(tensord_client *client, const char *worker, const char *subject,
                                 const char *after)
{
    return tensord_list_hooks_async(client, worker, NULL, after, NULL);
}

void td_offer_hooks(td_offers *offers)
{
    survey(offers, &(question){ask_hooks, offer_id}, NULL);
}

static tensord_future *ask_tags(tensord_client *client, const char *worker, const char *subject,
                                const char *after)
{
    return tensord_list_tags_async(client, NULL, &worker, 1, NULL);
}

static void offer_tag(td_offers *offers, const char *worker, const tensord_value *item)
{
    td_offer(offers, td_field_text(item, "tag"), td_field_text(item, "saved"));
}

void td_offer_tags(td_offers *offers)
{
    survey(offers, &(question){ask_tags, offer_tag}, NULL);
}
