/* The tensor bytes of a request and of its response. Both are parts of a future. */
#pragma once

#include <stdbool.h>

#include "client/include/tensord.h"
#include "common/net/frame.h"

/* The bytes of one tensor: `data`, or else what `read` delivers. */
typedef struct td_upload_source {
    uint64_t size;
    const void *data;
    void *copy; /* of the caller's data, if that was asked for */
    tensord_status (*read)(void *user, void *buffer, size_t size, tensord_error *error);
    void *user;
    struct td_upload_source *next;
} td_upload_source;

typedef struct td_upload {
    td_payload payload;
    td_upload_source *first, *last;
    td_upload_source *current;
    uint64_t current_start;
    char *window; /* what was last read, between these two offsets */
    uint64_t window_start, window_end;
    uint64_t reported;
} td_upload;

typedef struct td_download {
    td_payload payload;
    size_t current; /* a tensor of the result */
    uint64_t current_start;
    uint64_t received;
    char *window; /* for a sink */
} td_download;

/* Appends a checked tensor of `size` bytes to the request's payload. */
td_status td_upload_add(tensord_future *future, const tensord_input *input, uint64_t size,
                        td_error *err);

/* NULL when there are no bytes. */
td_payload *td_upload_payload(td_upload *upload);

void td_upload_clear(td_upload *upload);

/* Prepares for the bytes of the decoded result's tensors: their memory, or the caller's sink. */
td_status td_download_begin(tensord_future *future, uint64_t size, td_payload **payload,
                            td_error *err);

void td_download_clear(td_download *download);
