/* The baton, the mail and waiting. client.h says how they fit together. */
#pragma once

#include "client/lib/client.h"

/* td_loop_destroy() is due even when this fails. */
td_status td_loop_init(tensord_client *client, td_error *err);
void td_loop_destroy(tensord_client *client);

/* Take and return the baton, for work that does not wait. They nest. */
void td_loop_enter(tensord_client *client);
void td_loop_leave(tensord_client *client);

/* Whether this thread has the baton. For a public function, it means being inside a callback. */
bool td_loop_held(const tensord_client *client);

/* Opens the mail for adding to it, or gives NULL once the client is closed. td_mail_post() must
 * follow unless it is NULL, with nothing slow in between. */
td_mail *td_mail_open(tensord_client *client);
void td_mail_post(tensord_client *client);

/* The rest need the baton. */

td_mail td_mail_take(tensord_client *client);

/* Refuses further mail, and ends every tensord_poll(). */
void td_loop_close(tensord_client *client);

/* Wakes those who wait for a future that is now done. */
void td_loop_announce(tensord_client *client, const tensord_future *future);
