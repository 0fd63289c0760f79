/* The words that could finish the one at the cursor. */
#pragma once

#include "client/cli/complete/place.h"
#include "client/cli/session.h"

typedef struct td_offers {
    const td_place *place;
    td_session *session;
    int64_t deadline; /* for all that is asked of workers */
    size_t lead;      /* how much of the word is finished, as "dim=" or "w0:a," is */
    size_t count;     /* printed so far */
} td_offers;

/* Prints what `tensorctl complete` does. Whatever fails is left out. */
void td_offers_print(td_offers *offers);

/* ---- For the sources of words */

static inline const char *td_offers_typed(const td_offers *offers)
{
    return offers->place->word + offers->lead;
}

/* Prints the word after the lead, if it starts with what was typed. `about` may be NULL. */
void td_offer(td_offers *offers, const char *word, const char *about);

bool td_offers_are_full(const td_offers *offers);
