/* What the parts of a connection share: connection.c has its life, and serving.c its requests. */
#pragma once

#include "common/net/channel.h"
#include "daemon/rpc/request.h"
#include "daemon/server/connection.h"

struct td_connection {
    td_server *server;
    td_channel *channel;
    td_caller caller;
    td_attachments attachments;
    struct td_in_flight *requests;
    uint64_t unread; /* what its requests own */
    int64_t accepted;
    bool open;
    bool parting;
    td_connection *prev, *next;
};

/* Logs why, and closes it. */
void td_connection_expel(td_connection *connection, const td_error *reason);

/* The caller is `peer`, and may now send requests. */
void td_serving_begin(td_connection *connection, const td_identity *peer);

/* The channel's handler for messages. */
void td_serving_receive(void *owner, td_frame *frame);

/* Once the channel is freed: cancels the requests, and ends what is attached. */
void td_serving_end(td_connection *connection);

/* If a `stop` waits for its answer, ends all else and says so. */
bool td_serving_keep_stops(td_connection *connection, const td_error *reason);
/* Its other requests are left as they are. */
void td_serving_answer_stops(td_connection *connection, const td_error *outcome);
