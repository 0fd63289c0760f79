/* Handles sorted by the workers that own them, with one request for each. Loop thread only. */
#pragma once

#include "daemon/dist/outcall.h"

typedef struct td_share {
    const char *worker;
    Td__Handle **handles; /* borrowed from the letter that named them */
    size_t count;
    size_t capacity;
    td_outcall call;
    /* For whoever makes the call. */
    void *owner;
    int outcome;
} td_share;

/* In order of first appearance. Zeroed, it is empty. */
typedef struct td_shares {
    td_share **items;
    size_t count;
    size_t capacity;
} td_shares;

/* Appends a handle to its owner's share. An owner that is not in the cluster is an error. */
td_status td_shares_add(td_shares *shares, const td_worker *worker, Td__Handle *handle,
                        td_share **share, td_error *err);
td_status td_shares_add_all(td_shares *shares, const td_worker *worker, Td__Handle *const *handles,
                            size_t count, td_error *err);

/* A letter in the request's context, that may point into the request and to the share's handles. */
td_letter *td_share_letter(td_request *request, Td__Envelope__BodyCase body);
Td__Handle **td_share_handles(const td_share *share, td_letter *letter);

void td_shares_clear(td_shares *shares);
