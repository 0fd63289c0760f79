/* Writes a reply of Values field by field. A key is a string constant, or NULL in a list. */
#pragma once

#include "daemon/backward/node_info.h"
#include "daemon/server/worker.h"

/* Gives the request such a reply, to be ended once all its values are there. */
td_message *td_fields_begin(td_request *request);
td_status td_fields_end(td_message *reply);

void td_field_boolean(td_message *reply, const char *key, bool value);
void td_field_integer(td_message *reply, const char *key, int64_t value);
void td_field_text(td_message *reply, const char *key, const char *text); /* null for NULL */

/* "WORKER:ID", or null for a NULL id. */
void td_field_id(td_message *reply, const char *key, const char *worker, const char *id);

/* The id of a node, or a reference to a leaf. Null for NULL, and for a leaf without a holder. */
void td_field_node(td_message *reply, const char *key, td_node *node);
void td_field_leaf(td_message *reply, const char *key, const td_cell *leaf);

/* So many items follow. */
Td__Value *td_field_list(td_message *reply, const char *key, size_t count);
void td_field_map(td_message *reply, const char *key, size_t count);
