/* ListReferences and ListContexts: what the worker holds, a page at a time. */
#include <inttypes.h>
#include <stdio.h>

#include "common/clock.h"
#include "daemon/server/handlers.h"
#include "daemon/store/context.h"
#include "daemon/store/refs.h"

enum {
    PAGE = 1000,         /* references */
    PAGE_MEMBERS = 4000, /* of all the contexts on a page */
};

/* A page starts at "SERIAL:KEY". The key finds the place at once, unless that entry has gone. */
static char *bookmark(td_message *reply, uint64_t serial, const char *key)
{
    char text[TD_KEY_SIZE + 24];
    snprintf(text, sizeof text, "%" PRIu64 ":%s", serial, key);
    return td_message_text(reply, text);
}

static uint64_t read_bookmark(const char *text, const char **key)
{
    char *end = NULL;
    uint64_t serial = strtoull(text, &end, 10);
    *key = *end ? end + 1 : end;
    return serial;
}

static Td__ReferenceInfo *describe_holder(td_message *reply, const td_holder *holder)
{
    const td_cell *cell = holder->cell;
    Td__ReferenceInfo *info = TD_MESSAGE_PART(reply, Td__ReferenceInfo, td__reference_info);
    info->key = td_message_text(reply, holder->key);
    info->state = cell->state == TD_CELL_READY     ? TD__REFERENCE_INFO__STATE__READY
                  : cell->state == TD_CELL_PENDING ? TD__REFERENCE_INFO__STATE__PENDING
                                                   : TD__REFERENCE_INFO__STATE__FAILED;
    if (td_cell_tensor(cell)) {
        info->tensor = td_message_describe(reply, td_cell_tensor(cell));
        info->tensor->requires_grad = cell->leaf || cell->recorded_in;
    }
    info->holders = cell->holders;
    info->age = (uint64_t)(td_now() - holder->created);
    if (holder->lifetime.expires)
        info->ttl = td_time_remaining(holder->lifetime.expires);
    if (holder->lifetime.context)
        info->context = td_message_text(reply, holder->lifetime.context->id);
    info->leaf = cell->leaf;
    return info;
}

static td_status list_references(void *self, td_error *err)
{
    td_request *request = self;
    const td_store *store = request->store;
    const Td__ListReferences *body = request->message->envelope->list_references;
    td_holder *holder = NULL;
    if (*body->key) {
        request->task.label = "info";
        TD_TRY(td_refs_require(store, body->key, &holder, err));
    } else {
        const char *key = NULL;
        uint64_t serial = read_bookmark(body->after, &key);
        holder = td_refs_find(store, key);
        if (!holder || holder->serial != serial)
            holder = store->holders;
        while (holder && holder->serial < serial)
            holder = holder->hh.next;
    }

    Td__ReferenceList *list = td_request_reply(request, TD__ENVELOPE__BODY_REFERENCE_LIST);
    size_t most = *body->key ? 1 : PAGE;
    list->references = td_message_pointers(request->reply, most);
    for (; holder && list->n_references < most; holder = holder->hh.next)
        list->references[list->n_references++] = describe_holder(request->reply, holder);
    if (holder && !*body->key)
        list->next = bookmark(request->reply, holder->serial, holder->key);
    return TD_OK;
}

static Td__ContextInfo *describe_context(td_message *reply, const td_context *context)
{
    Td__ContextInfo *info = TD_MESSAGE_PART(reply, Td__ContextInfo, td__context_info);
    info->id = td_message_text(reply, context->id);
    info->age = (uint64_t)(td_now() - context->opened);
    info->attached = context->attachments != NULL;
    info->members = td_message_pointers(reply, context->member_count + 1);
    info->members[info->n_members++] = td_message_text(reply, context->home);
    for (size_t i = 0; i < context->member_count; i++)
        info->members[info->n_members++] = td_message_text(reply, context->members[i]);
    return info;
}

static td_status list_contexts(void *self, td_error *err)
{
    td_request *request = self;
    const char *key = NULL;
    uint64_t serial = read_bookmark(request->message->envelope->list_contexts->after, &key);
    Td__ContextList *list = td_request_reply(request, TD__ENVELOPE__BODY_CONTEXT_LIST);
    list->contexts = td_message_pointers(request->reply, PAGE_MEMBERS);
    size_t members = 0;
    const td_context *context = request->store->contexts;
    for (; context && members < PAGE_MEMBERS; context = context->hh.next) {
        if (context->serial >= serial && td_context_scope(context) &&
            td_is_this_worker(request->store, context->home)) {
            list->contexts[list->n_contexts++] = describe_context(request->reply, context);
            members += context->member_count + 1;
        }
    }
    if (context)
        list->next = bookmark(request->reply, context->serial, context->id);
    return TD_OK;
}

const td_handler td_handler_list_references = {
    .name = "ls",
    .role = TD_ROLE_VIEWER,
    .always_served = true,
    .run = list_references,
};

const td_handler td_handler_list_contexts = {
    .name = "context ls",
    .role = TD_ROLE_VIEWER,
    .always_served = true,
    .run = list_contexts,
};
