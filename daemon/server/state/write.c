#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "common/file.h"
#include "daemon/dist/tree.h"
#include "daemon/ops/basic.h"
#include "daemon/server/state/file.h"
#include "daemon/server/state/manifest.h"
#include "daemon/tensor/gpu.h"

typedef struct entry {
    char *key;
    td_tensor *tensor; /* with one element where the value's is broadcast */
    size_t number;
    uint32_t crc;
} entry;

typedef struct writer {
    td_runtime *runtime;
    const char *path;
    const atomic_bool *abandoned;
    json_t *taken;  /* the keys that are in use */
    json_t *wishes; /* by a value's address: the key that is reserved for it */
    size_t spare;   /* the last number that served as a key */
    entry *entries;
    size_t count, capacity;
    char *manifest;
    FILE *out;
    char *piece;
} writer;

/* ---- Keys */

static void reserve_key(writer *w, const td_value *value, const char *key)
{
    td_error ignored;
    if (!value || value->kind != TD_VALUE_TENSOR || json_object_get(w->taken, key) ||
        td_name_check(key, &ignored) != TD_OK)
        return;
    TD_AUTO_FREE char *address = td_format("%p", (const void *)value);
    json_object_set_new(w->taken, key, json_null());
    json_object_set_new(w->wishes, address, json_string(key));
}

/* Users' names go first, so that other programs find the tensors under them. */
static void reserve_keys(writer *w, const td_value *cells)
{
    json_object_set_new(w->taken, "__metadata__", json_null());
    for (size_t i = 0; i < cells->count; i++) {
        const td_value *cell = &cells->items[i];
        reserve_key(w, td_tree_find(cell, "value"), td_tree_find(cell, "names")->items[0].string);
    }
    for (size_t i = 0; i < cells->count; i++) {
        const char *name = td_tree_find(&cells->items[i], "names")->items[0].string;
        const td_value *state = td_tree_find(td_tree_find(&cells->items[i], "optimizer"), "state");
        for (size_t k = 0; state && k < state->count; k++) {
            TD_AUTO_FREE char *key = td_format("__state__.%s.%s", name, state->items[k].key);
            reserve_key(w, &state->items[k], key);
        }
    }
}

static char *key_for(writer *w, const td_value *value)
{
    TD_AUTO_FREE char *address = td_format("%p", (const void *)value);
    char *key = td_strdup(json_string_value(json_object_get(w->wishes, address)));
    while (!key) {
        key = td_format("__state__.%zu", ++w->spare);
        if (json_object_get(w->taken, key))
            free(TD_TAKE(key));
    }
    return key;
}

/* ---- The header */

static json_t *shape_of(const td_tensor *tensor)
{
    json_t *shape = json_array();
    for (int i = 0; i < tensor->rank; i++)
        json_array_append_new(shape, json_integer(tensor->shape[i]));
    return shape;
}

/* The dimensions, from the largest stride to the smallest. */
static json_t *order_of(const td_tensor *tensor)
{
    json_t *order = json_array();
    for (int i = 0; i < tensor->rank; i++) {
        size_t place = 0;
        for (int k = 0; k < i; k++)
            place += tensor->strides[k] >= tensor->strides[i];
        json_array_insert_new(order, place, json_integer(i));
    }
    return order;
}

/* A kernel's rounding can depend on its arguments' layout, so that is kept too. */
static json_t *encode_tensor(void *self, const td_value *value)
{
    writer *w = self;
    td_tensor *stored = td_tensor_alias(value->tensor);
    for (int i = 0; i < stored->rank && stored->count; i++) {
        if (stored->strides[i] == 0) {
            stored->count /= stored->shape[i];
            stored->shape[i] = 1;
        }
    }
    TD_RESERVE(w->entries, w->capacity, w->count + 1);
    entry *e = &w->entries[w->count];
    *e = (entry){key_for(w, value), stored, w->count++};
    json_t *place =
        json_pack("{ssss}", "key", e->key, "device", td_device_text(stored->device).text);
    if (stored->count != value->tensor->count)
        json_object_set_new(place, "expand", shape_of(value->tensor));
    if (stored->count && !td_tensor_is_contiguous(stored))
        json_object_set_new(place, "order", order_of(stored));
    return place;
}

/* The widest elements first, so that all are aligned in the file. */
static int compare_entries(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    int wider = (int)td_dtype_size(b->tensor->dtype) - (int)td_dtype_size(a->tensor->dtype);
    return wider ? wider : a->number < b->number ? -1 : 1;
}

/* Its length does not depend on the checksums. */
static char *make_header(const writer *w, const td_save_label *label)
{
    TD_AUTO_FREE char *sums = td_allocate(w->count + 1, TD_SAVE_CRC_DIGITS);
    for (size_t i = 0; i < w->count; i++)
        snprintf(sums + i * TD_SAVE_CRC_DIGITS, TD_SAVE_CRC_DIGITS + 1, "%08x", w->entries[i].crc);
    TD_AUTO_FREE char *time = td_format("%" PRId64, label->time);
    json_auto_t *header =
        json_pack("{s{ss ss ss ss ss ss ss ss}}", "__metadata__", "tensord.version",
                  TD_SAVE_VERSION, "tensord.header_crc32", "00000000", "format", "pt", "tensord.id",
                  label->id, "tensord.time", time, "tensord.workers", label->workers,
                  "tensord.tensor_crc32", sums, "tensord.state", w->manifest);
    json_int_t offset = 0;
    for (size_t i = 0; i < w->count; i++) {
        const td_tensor *tensor = w->entries[i].tensor;
        json_int_t end = offset + (json_int_t)td_tensor_bytes(tensor);
        json_object_set_new(header, w->entries[i].key,
                            json_pack("{ss so s[II]}", "dtype", td_save_dtypes[tensor->dtype],
                                      "shape", shape_of(tensor), "data_offsets", offset, end));
        offset = end;
    }
    TD_AUTO_FREE char *text = json_dumps(header, JSON_COMPACT);
    char *padded = td_format("%s%*s", text, (int)(-strlen(text) % 8), "");
    char *digits = padded + strlen(TD_SAVE_PREFIX), *rest = digits + TD_SAVE_CRC_DIGITS;
    TD_AUTO_FREE char *sum = td_format("%08lx", crc32_z(0, (Bytef *)rest, strlen(rest)));
    memcpy(digits, sum, TD_SAVE_CRC_DIGITS);
    return padded;
}

static td_status write_header(const writer *w, const td_save_label *label, td_error *err)
{
    TD_AUTO_FREE char *header =
        strlen(w->manifest) < TD_SAVE_MAX_HEADER ? make_header(w, label) : NULL;
    if (!header || strlen(header) > TD_SAVE_MAX_HEADER)
        return td_fail(err, TD_LIMIT,
                       "the names and functions need more than the %d bytes of a header",
                       TD_SAVE_MAX_HEADER);
    uint64_t length = htole64(strlen(header));
    if (fseeko(w->out, 0, SEEK_SET) != 0 || fwrite(&length, sizeof length, 1, w->out) != 1 ||
        fputs(header, w->out) == EOF)
        return td_file_fail(w->path, err);
    return TD_OK;
}

/* ---- The tensors */

static td_status write_tensor(const writer *w, entry *e, td_error *err)
{
    const td_tensor *tensor = e->tensor;
    TD_AUTO_TENSOR td_tensor *packed = NULL;
    if (!td_on_host(tensor) && !td_tensor_is_contiguous(tensor)) {
        TD_TRY(td_basic_pack(w->runtime, e->tensor, &packed, err));
        tensor = packed;
    }
    uint64_t bytes = td_tensor_bytes(tensor);
    for (uint64_t done = 0; done < bytes; done += TD_SAVE_PIECE) {
        if (w->abandoned && atomic_load(w->abandoned))
            return td_fail(err, TD_FAILED, "cancelled");
        size_t size = TD_MIN(bytes - done, TD_SAVE_PIECE);
        const char *piece = w->piece;
        if (!td_on_host(tensor))
            TD_TRY(td_gpu_download(w->runtime, tensor->device, w->piece,
                                   (char *)tensor->data + done, size, err));
        else if (td_tensor_is_contiguous(tensor))
            piece = (char *)tensor->data + done;
        else
            td_save_gather(tensor, done, size, w->piece);
        e->crc = (uint32_t)crc32_z(e->crc, (const Bytef *)piece, size);
        if (fwrite(piece, size, 1, w->out) != 1)
            return td_file_fail(w->path, err);
    }
    return TD_OK;
}

static td_status fill(const writer *w, td_save_label *label, td_error *err)
{
    TD_TRY(write_header(w, label, err));
    for (size_t i = 0; i < w->count; i++)
        TD_TRY(write_tensor(w, &w->entries[i], err));
    label->bytes = (uint64_t)ftello(w->out);
    TD_TRY(write_header(w, label, err));
    return fflush(w->out) == 0 && fsync(fileno(w->out)) == 0 ? TD_OK : td_file_fail(w->path, err);
}

static td_status write_file(writer *w, td_save_label *label, td_error *err)
{
    int fd = open(w->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return td_file_fail(w->path, err);
    w->out = fdopen(fd, "w");
    td_status status = w->out ? fill(w, label, err) : td_file_fail(w->path, err);
    if ((w->out ? fclose(w->out) : close(fd)) != 0 && status == TD_OK)
        status = td_file_fail(w->path, err);
    if (status != TD_OK)
        unlink(w->path);
    return status;
}

td_status td_save_write(td_runtime *runtime, const char *path, td_save_label *label,
                        const td_value *image, const atomic_bool *abandoned, td_error *err)
{
    json_auto_t *taken = json_object(), *wishes = json_object();
    TD_AUTO_FREE char *piece = td_allocate(TD_SAVE_PIECE, 1);
    writer w = {runtime, path, abandoned, taken, wishes, .piece = piece};
    reserve_keys(&w, td_tree_find(image, "cells"));
    json_t *manifest = td_manifest_encode(image, &(td_tensor_codec){encode_tensor, .self = &w});
    w.manifest = json_dumps(manifest, JSON_COMPACT);
    json_decref(manifest);
    if (w.count)
        qsort(w.entries, w.count, sizeof(entry), compare_entries);

    td_status status = write_file(&w, label, err);
    for (size_t i = 0; i < w.count; i++) {
        free(w.entries[i].key);
        td_tensor_unref(w.entries[i].tensor);
    }
    free(w.entries);
    free(w.manifest);
    return status;
}
