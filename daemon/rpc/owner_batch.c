#include "daemon/rpc/owner_batch.h"

#include <string.h>

static td_status find_batch(td_owner_batches *batches, const td_rpc *rpc, const char *owner,
                            td_owner_batch **batch, td_error *err)
{
    for (size_t i = 0; i < batches->count; i++) {
        if (strcmp(batches->items[i]->worker, owner) == 0) {
            *batch = batches->items[i];
            return TD_OK;
        }
    }
    size_t index = 0;
    TD_TRY(td_worker_check(owner, err));
    TD_TRY(td_cluster_find(rpc->cluster, owner, &index, err));
    TD_RESERVE(batches->items, batches->capacity, batches->count + 1);
    *batch = batches->items[batches->count++] = TD_NEW(td_owner_batch);
    (*batch)->worker = owner;
    return TD_OK;
}

td_status td_owner_batches_add(td_owner_batches *batches, const td_rpc *rpc, Td__Handle *handle,
                               td_owner_batch **batch, td_error *err)
{
    TD_TRY(
        find_batch(batches, rpc, *handle->worker ? handle->worker : rpc->store->name, batch, err));
    td_owner_batch *s = *batch;
    TD_RESERVE(s->handles, s->capacity, s->count + 1);
    s->handles[s->count++] = handle;
    return TD_OK;
}

td_status td_owner_batches_add_all(td_owner_batches *batches, const td_rpc *rpc,
                                   Td__Handle *const *handles, size_t count, td_error *err)
{
    td_owner_batch *batch = NULL;
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_owner_batches_add(batches, rpc, handles[i], &batch, err));
    return TD_OK;
}

td_message *td_owner_batch_message(td_request *request, Td__Envelope__BodyCase body)
{
    td_message *message = td_message_new(request->rpc, body);
    td_message_borrow(message, request->message);
    td_message_set_context(message, request->context, request->no_grad);
    return message;
}

Td__Handle **td_owner_batch_handles(const td_owner_batch *batch, td_message *message)
{
    return memcpy(td_message_pointers(message, batch->count), batch->handles,
                  batch->count * sizeof(void *));
}

void td_owner_batches_clear(td_owner_batches *batches)
{
    for (size_t i = 0; i < batches->count; i++) {
        td_peer_call_clear(&batches->items[i]->call);
        free(batches->items[i]->handles);
        free(batches->items[i]);
    }
    free(batches->items);
    *batches = (td_owner_batches){0};
}
