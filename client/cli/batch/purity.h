/* Which calls of a batch may overlap: those of built-in ops. A user function may have effects, and
 * may have an op's name, so only its worker can tell. The first call to each worker runs alone, and
 * the question travels with it. */
#pragma once

#include <stdbool.h>
#include <tensord.h>

/* Zeroed, it knows nothing. */
typedef struct td_purity {
    struct td_pure_op *ops;
    tensord_future *question;
    char *asked; /* the worker */
} td_purity;

bool td_purity_is_op(const td_purity *purity, const char *worker, const char *name);

/* Before a call that runs alone: asks the worker for its ops, unless they are known. */
void td_purity_ask(td_purity *purity, tensord_client *client, const char *worker);
/* After that call. It does not wait. */
void td_purity_learn(td_purity *purity);

void td_purity_clear(td_purity *purity);
