/* An input that inflates another. */
#include "client/formats/input_parts.h"

/* After a gzip member come more members, or the zeros that pad a tape block, or nothing. */
static td_status start_next_member(td_input *input, td_error *err)
{
    const uint8_t *next;
    size_t got;
    TD_TRY(td_input_peek(input->packed, 1, &next, &got, err));
    while (got > 0 && *next == 0) {
        input->packed->start++;
        TD_TRY(td_input_peek(input->packed, 1, &next, &got, err));
    }
    input->stream_ended = got == 0;
    inflateReset(&input->zlib);
    return TD_OK;
}

static td_status pull_inflated(td_input *input, void *out, size_t size, size_t *got, td_error *err)
{
    td_input *packed = input->packed;
    z_stream *zlib = &input->zlib;
    zlib->next_out = out;
    zlib->avail_out = (uInt)size;
    while (zlib->avail_out == size && !input->stream_ended) {
        const uint8_t *next;
        size_t any;
        TD_TRY(td_input_peek(packed, 1, &next, &any, err));
        zlib->next_in = packed->buffer + packed->start;
        zlib->avail_in = (uInt)(packed->stop - packed->start);
        int result = inflate(zlib, Z_NO_FLUSH);
        packed->start = packed->stop - zlib->avail_in;
        if (result == Z_BUF_ERROR)
            return td_fail(err, TD_INVALID, "the compressed data is cut short");
        if (result != Z_OK && result != Z_STREAM_END)
            return td_fail(err, TD_INVALID, "the compressed data is damaged: %s",
                           zlib->msg ? zlib->msg : zError(result));
        input->stream_ended = result == Z_STREAM_END;
        if (input->stream_ended && input->gzip)
            TD_TRY(start_next_member(input, err));
    }
    *got = size - zlib->avail_out;
    return TD_OK;
}

td_status td_input_inflate(td_input **input, bool gzip, td_error *err)
{
    td_input *inflated = td_input_new(pull_inflated);
    if (inflateInit2(&inflated->zlib, gzip ? MAX_WBITS + 16 : -MAX_WBITS) != Z_OK) {
        td_input_free(inflated);
        return td_fail(err, TD_LIMIT, "no memory to inflate the file");
    }
    inflated->gzip = gzip;
    inflated->packed = *input;
    *input = inflated;
    return TD_OK;
}
