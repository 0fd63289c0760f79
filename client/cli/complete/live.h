/* Words that come from the cluster file and from the workers. Each gives up at the deadline. */
#pragma once

#include "client/cli/complete/offers.h"

void td_offer_workers(td_offers *offers);

/* "WORKER:" for each worker or, once one of those is typed, that worker's references. */
void td_offer_references(td_offers *offers);

/* Ops and functions, of the line's worker or else of all. */
void td_offer_ops(td_offers *offers);
void td_offer_functions(td_offers *offers);

/* "KEY=" for each parameter of the line's op. */
void td_offer_keywords(td_offers *offers);

void td_offer_contexts(td_offers *offers);
void td_offer_hooks(td_offers *offers);
void td_offer_tags(td_offers *offers);
