/* Sends posted requests and finishes them. Everything here needs the baton.
 *
 * The transport's callbacks only note how a request ended. What follows from that (failing its
 * dependents, running the caller's `done`) waits for td_flights_settle(), outside the transport. */
#pragma once

#include "client/lib/client.h"

/* Takes the mail and acts on it, then settles. */
void td_flights_launch(tensord_client *client);

void td_flights_settle(tensord_client *client);

/* The future is done when this returns. If it had not ended, it fails with this cause. */
void td_flight_abandon(tensord_future *future, td_status status, const char *cause);

/* Ends every request of a client that takes no more mail. */
void td_flights_close(tensord_client *client);
