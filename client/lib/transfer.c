/* Moves tensor bytes between a connection and the caller's memory or callbacks. */
#include "client/lib/transfer.h"

#include <string.h>

#include "client/lib/future.h"
#include "common/memory.h"

enum {
    WINDOW_BYTES = 256 << 10,
};

/* A callback's failure becomes the request's, word for word. `error` starts with an empty text. */
static td_status callback_result(tensord_future *future, tensord_status status,
                                 const tensord_error *error, td_error *err)
{
    if (status == TENSORD_OK)
        return TD_OK;
    const char *message = *error->message ? error->message : tensord_status_name(status);
    td_failure_keep(&future->failure, (td_status)status, message);
    td_error_set(err, (td_status)status, "%.*s", TENSORD_ERROR_SIZE - 1, message);
    return err->status;
}

static void report_progress(const tensord_future *future, bool receiving, uint64_t bytes,
                            uint64_t total)
{
    if (future->options.progress)
        future->options.progress(future->options.user, receiving, bytes, total);
}

/* ---- Sending */

static td_status refill(tensord_future *future, uint64_t offset, uint64_t remaining, td_error *err)
{
    td_upload *upload = &future->upload;
    if (!upload->window)
        upload->window = td_allocate(1, TD_MIN(upload->payload.size, WINDOW_BYTES));
    size_t size = TD_MIN(remaining, WINDOW_BYTES);
    upload->window_start = offset;
    upload->window_end = offset + size;
    tensord_error error;
    error.message[0] = '\0';
    const td_upload_source *source = upload->current;
    return callback_result(future, source->read(source->user, upload->window, size, &error), &error,
                           err);
}

static td_status upload_span(td_payload *payload, uint64_t offset, void **data, size_t *size,
                             td_error *err)
{
    tensord_future *future = TD_CONTAINER(payload, tensord_future, upload.payload);
    td_upload *upload = &future->upload;
    if (offset > upload->reported) {
        upload->reported = offset;
        report_progress(future, false, offset, payload->size);
    }
    while (offset - upload->current_start >= upload->current->size) {
        upload->current_start += upload->current->size;
        upload->current = upload->current->next;
    }
    const td_upload_source *source = upload->current;
    uint64_t inside = offset - upload->current_start;
    if (source->data) {
        *data = (char *)source->data + inside;
        *size = TD_MIN(*size, source->size - inside);
        return TD_OK;
    }
    if (offset >= upload->window_end)
        TD_TRY(refill(future, offset, source->size - inside, err));
    *data = upload->window + (offset - upload->window_start);
    *size = TD_MIN(*size, upload->window_end - offset);
    return TD_OK;
}

static void upload_done(td_payload *payload, const td_error *failure)
{
    if (!failure)
        report_progress(TD_CONTAINER(payload, tensord_future, upload.payload), false, payload->size,
                        payload->size);
}

td_status td_upload_add(tensord_future *future, const tensord_input *input, uint64_t size,
                        td_error *err)
{
    td_upload *upload = &future->upload;
    if (size == 0)
        return TD_OK;
    if (__builtin_add_overflow(upload->payload.size, size, &upload->payload.size))
        return td_fail(err, TD_LIMIT, "the tensors are too large together");
    td_upload_source *source = TD_POOL_NEW(&future->pool, td_upload_source);
    *source = (td_upload_source){size, input->data, .read = input->read, .user = input->user};
    if (input->data && (future->options.flags & TENSORD_COPY_TENSORS)) {
        TD_TRY(td_block_allocate(size, &source->copy, err));
        source->data = memcpy(source->copy, input->data, size);
    }
    if (upload->last)
        upload->last->next = source;
    else
        upload->first = upload->current = source;
    upload->last = source;
    return TD_OK;
}

td_payload *td_upload_payload(td_upload *upload)
{
    upload->payload.span = upload_span;
    upload->payload.done = upload_done;
    return upload->first ? &upload->payload : NULL;
}

void td_upload_clear(td_upload *upload)
{
    for (const td_upload_source *source = upload->first; source; source = source->next)
        free(source->copy);
    free(upload->window);
}

/* ---- Receiving */

static td_status download_span(td_payload *payload, uint64_t offset, void **data, size_t *size,
                               td_error *err)
{
    tensord_future *future = TD_CONTAINER(payload, tensord_future, download.payload);
    td_download *download = &future->download;
    if (download->window) {
        *data = download->window;
        *size = TD_MIN(*size, WINDOW_BYTES);
        return TD_OK;
    }
    tensord_tensor *const *tensors = future->result->tensors;
    while (offset - download->current_start >= tensors[download->current]->bytes)
        download->current_start += tensors[download->current++]->bytes;
    const tensord_tensor *tensor = tensors[download->current];
    uint64_t inside = offset - download->current_start;
    *data = (char *)tensor->data + inside;
    *size = TD_MIN(*size, tensor->bytes - inside);
    return TD_OK;
}

static td_status download_filled(td_payload *payload, size_t size, td_error *err)
{
    tensord_future *future = TD_CONTAINER(payload, tensord_future, download.payload);
    td_download *download = &future->download;
    if (download->window) {
        tensord_error error;
        error.message[0] = '\0';
        const tensord_options *options = &future->options;
        tensord_status status = options->sink_write(options->user, download->window, size, &error);
        TD_TRY(callback_result(future, status, &error, err));
    }
    download->received += size;
    report_progress(future, true, download->received, payload->size);
    return TD_OK;
}

static void download_done(td_payload *payload, const td_error *failure)
{
    /* The exchange tells of a failure too. */
}

static td_status begin_sink(tensord_future *future, uint64_t size, td_error *err)
{
    const td_result *result = future->result;
    const tensord_options *options = &future->options;
    future->download.window = td_allocate(1, TD_MIN(size, WINDOW_BYTES));
    if (!options->sink_begin)
        return TD_OK;
    tensord_error error;
    error.message[0] = '\0';
    tensord_status status = options->sink_begin(options->user, &result->root,
                                                (const tensord_tensor *const *)result->tensors,
                                                result->tensor_count, &error);
    return callback_result(future, status, &error, err);
}

td_status td_download_begin(tensord_future *future, uint64_t size, td_payload **payload,
                            td_error *err)
{
    if (future->options.sink_write)
        TD_TRY(begin_sink(future, size, err));
    else
        TD_TRY(td_result_allocate(future->result, future->client, err));
    future->download.payload = (td_payload){
        .size = size, .span = download_span, .filled = download_filled, .done = download_done};
    *payload = size ? &future->download.payload : NULL;
    return TD_OK;
}

void td_download_clear(td_download *download)
{
    free(download->window);
}
