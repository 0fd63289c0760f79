/* Serves a connection's requests, from their arrival to their answers. Loop thread only. */
#pragma once

#include "daemon/server/connection.h"

/* The caller is `peer`, and may now send requests. */
void td_serving_begin(td_connection *connection, const td_identity *peer);

/* Takes the frame. After a failure the connection must be closed. */
td_status td_serving_receive(td_connection *connection, td_frame *frame, td_error *err);

/* Cancels the requests, and ends what is attached. Every payload must be over, as it is once the
 * channel is freed. */
void td_serving_end(td_connection *connection, bool keep_stops);

/* If a `stop` waits for its answer, ends all else and says so. */
bool td_serving_keep_stops(td_connection *connection, const td_error *reason);

/* Answers each `stop` that waits, and leaves the other requests as they are. */
void td_serving_answer_stops(td_connection *connection, const td_error *outcome);
