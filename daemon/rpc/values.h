/* Converts values between a message's flat lists and trees. Loop thread only. */
#pragma once

#include "daemon/autograd/bundle.h"
#include "daemon/rpc/message.h"

typedef struct td_value_source {
    const td_message *message;
    Td__Value *const *values;
    size_t count;
    /* Gives the value behind the stored handle at that index. If NULL, such a handle is an error.
     */
    td_status (*read_stored)(void *self, size_t index, td_bundle *into, td_value *value,
                             td_error *err);
    void *self;
} td_value_source;

/* Reads them all, as a list, into a zeroed bundle. The caller clears it, also after a failure. */
td_status td_values_read(const td_value_source *source, td_bundle *bundle, td_error *err);

/* The same for a response whose body is Values. */
td_status td_values_read_response(const td_message *response, td_bundle *bundle, td_error *err);

/* Appends a value of `bundle` to the message's values, with `key`, which may be NULL. */
td_status td_values_write(td_message *message, const td_bundle *bundle, const td_value *value,
                          const char *key, td_error *err);

/* A response whose body is Values: the items of a bundle that is a list. */
td_status td_values_response(td_rpc *rpc, const td_bundle *list, td_message **response,
                             td_error *err);
