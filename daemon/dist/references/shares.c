#include "daemon/dist/references/shares.h"

#include <string.h>

static td_status find_share(td_shares *shares, const td_worker *worker, const char *owner,
                            td_share **share, td_error *err)
{
    for (size_t i = 0; i < shares->count; i++) {
        if (strcmp(shares->items[i]->worker, owner) == 0) {
            *share = shares->items[i];
            return TD_OK;
        }
    }
    size_t index = 0;
    TD_TRY(td_worker_check(owner, err));
    TD_TRY(td_cluster_find(worker->cluster, owner, &index, err));
    TD_RESERVE(shares->items, shares->capacity, shares->count + 1);
    *share = shares->items[shares->count++] = TD_NEW(td_share);
    (*share)->worker = owner;
    return TD_OK;
}

td_status td_shares_add(td_shares *shares, const td_worker *worker, Td__Handle *handle,
                        td_share **share, td_error *err)
{
    TD_TRY(find_share(shares, worker, *handle->worker ? handle->worker : worker->name, share, err));
    td_share *s = *share;
    TD_RESERVE(s->handles, s->capacity, s->count + 1);
    s->handles[s->count++] = handle;
    return TD_OK;
}

td_status td_shares_add_all(td_shares *shares, const td_worker *worker, Td__Handle *const *handles,
                            size_t count, td_error *err)
{
    td_share *share = NULL;
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_shares_add(shares, worker, handles[i], &share, err));
    return TD_OK;
}

td_letter *td_share_letter(td_request *request, Td__Envelope__BodyCase body)
{
    td_letter *letter = td_letter_new(request->worker, body);
    td_letter_borrow(letter, request->letter);
    td_letter_set_context(letter, request->context, request->no_grad);
    return letter;
}

Td__Handle **td_share_handles(const td_share *share, td_letter *letter)
{
    return memcpy(td_letter_pointers(letter, share->count), share->handles,
                  share->count * sizeof(void *));
}

void td_shares_clear(td_shares *shares)
{
    for (size_t i = 0; i < shares->count; i++) {
        td_outcall_clear(&shares->items[i]->call);
        free(shares->items[i]->handles);
        free(shares->items[i]);
    }
    free(shares->items);
    *shares = (td_shares){0};
}
