/* Writes an image to a checkpoint's file. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "common/file.h"
#include "common/safetensors.h"
#include "daemon/ops/basic.h"
#include "daemon/server/state/file.h"
#include "daemon/server/state/manifest.h"
#include "daemon/server/state/sharing.h"
#include "daemon/store/tree.h"
#include "daemon/tensor/gpu.h"

/* A tensor in the image. */
typedef struct tensor_use {
    const td_value *value;
    json_t *place;   /* in the manifest, which owns it */
    const char *key; /* of what it stores, if anything */
} tensor_use;

/* A tensor in the file. */
typedef struct file_tensor {
    char *key;
    td_tensor *tensor; /* borrowed from an alias */
    size_t number;
    uint32_t crc;
} file_tensor;

typedef struct checkpoint_writer {
    td_runtime *runtime;
    const char *path;
    const atomic_bool *abandoned;
    json_t *taken;    /* the keys that are in use */
    json_t *reserved; /* by a value's address: the key that is reserved for it */
    size_t spare;     /* the last number that served as a key */
    tensor_use *uses;
    td_alias *aliases; /* one for each of those */
    size_t use_count, use_capacity;
    file_tensor *entries;
    size_t count;
    char *manifest;
    FILE *out;
    char *chunk;
} checkpoint_writer;

/* ---- Keys */

static void reserve_key(checkpoint_writer *w, const td_value *value, const char *key)
{
    td_error ignored;
    if (!value || value->kind != TD_VALUE_TENSOR || json_object_get(w->taken, key) ||
        td_name_check(key, &ignored) != TD_OK)
        return;
    TD_AUTO_FREE char *address = td_format("%p", (const void *)value);
    json_object_set_new(w->taken, key, json_null());
    json_object_set_new(w->reserved, address, json_string(key));
}

/* Users' names go first, so that other programs find the tensors under them. */
static void reserve_keys(checkpoint_writer *w, const td_value *cells)
{
    json_object_set_new(w->taken, TD_SAFETENSORS_METADATA, json_null());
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

/* NULL if none is reserved. */
static const char *reserved_key(const checkpoint_writer *w, const td_value *value)
{
    TD_AUTO_FREE char *address = td_format("%p", (const void *)value);
    return json_string_value(json_object_get(w->reserved, address));
}

static char *key_for(checkpoint_writer *w, const char *preferred)
{
    char *key = td_strdup(preferred);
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

/* The place stays empty until all tensors are known. */
static json_t *note_tensor(void *self, const td_value *value)
{
    checkpoint_writer *w = self;
    TD_RESERVE(w->uses, w->use_capacity, w->use_count + 1);
    w->uses[w->use_count] = (tensor_use){value, json_object()};
    return w->uses[w->use_count++].place;
}

static td_tensor *without_broadcast(const td_tensor *tensor)
{
    td_tensor *stored = td_tensor_alias(tensor);
    for (int i = 0; i < stored->rank && stored->count; i++) {
        if (stored->strides[i] == 0) {
            stored->count /= stored->shape[i];
            stored->shape[i] = 1;
        }
    }
    return stored;
}

/* A kernel's rounding can depend on its arguments' layout, so that is kept too. */
static void describe_copy(json_t *place, const td_tensor *tensor, const td_tensor *stored)
{
    if (stored->count != tensor->count)
        json_object_set_new(place, "expand", shape_of(tensor));
    if (stored->count && !td_tensor_is_contiguous(stored))
        json_object_set_new(place, "order", order_of(stored));
}

/* Only a dimension of size 1 can have a stride beyond the block, and there it means nothing. */
static void describe_view(json_t *place, const td_tensor *tensor, const td_alias *alias)
{
    json_t *strides = json_array();
    for (int i = 0; i < tensor->rank; i++)
        json_array_append_new(
            strides, json_integer(TD_MIN(tensor->strides[i], alias->keeper->block->count)));
    json_object_set_new(place, "view",
                        json_pack("{so so sI}", "shape", shape_of(tensor), "strides", strides,
                                  "offset", (json_int_t)alias->offset));
}

/* Decides what is stored, and fills in the places. */
static td_status place_tensors(checkpoint_writer *w, td_error *err)
{
    size_t count = w->use_count;
    w->aliases = TD_NEW_ARRAY(td_alias, count);
    w->entries = TD_NEW_ARRAY(file_tensor, count);
    for (size_t i = 0; i < count; i++) {
        const td_value *value = w->uses[i].value;
        w->aliases[i] =
            (td_alias){without_broadcast(value->tensor), reserved_key(w, value) != NULL};
    }
    TD_TRY(td_aliases_find(w->aliases, count, err));
    for (size_t i = 0; i < count; i++) {
        td_tensor *stored = w->aliases[i].keeper ? w->aliases[i].block : w->aliases[i].tensor;
        if (!stored)
            continue;
        const char *preferred =
            stored == w->aliases[i].tensor ? reserved_key(w, w->uses[i].value) : NULL;
        w->entries[w->count] = (file_tensor){key_for(w, preferred), stored, i};
        w->uses[i].key = w->entries[w->count++].key;
    }
    for (size_t i = 0; i < count; i++) {
        const tensor_use *m = &w->uses[i];
        const td_alias *alias = &w->aliases[i];
        const char *key = alias->keeper ? w->uses[alias->keeper - w->aliases].key : m->key;
        json_object_set_new(m->place, "key", json_string(key));
        json_object_set_new(m->place, "device",
                            json_string(td_device_text(alias->tensor->device).text));
        if (alias->keeper)
            describe_view(m->place, m->value->tensor, alias);
        else
            describe_copy(m->place, m->value->tensor, alias->tensor);
    }
    return TD_OK;
}

/* The widest elements first, so that all are aligned in the file. */
static int compare_entries(const void *left, const void *right)
{
    const file_tensor *a = left, *b = right;
    int wider = (int)td_dtype_size(b->tensor->dtype) - (int)td_dtype_size(a->tensor->dtype);
    return wider ? wider : a->number < b->number ? -1 : 1;
}

static char *make_metadata(const checkpoint_writer *w, const td_save_label *label)
{
    TD_AUTO_FREE char *sums = td_allocate(w->count + 1, TD_SAVE_CRC_DIGITS);
    for (size_t i = 0; i < w->count; i++)
        snprintf(sums + i * TD_SAVE_CRC_DIGITS, TD_SAVE_CRC_DIGITS + 1, "%08x", w->entries[i].crc);
    TD_AUTO_FREE char *time = td_format("%" PRId64, label->time);
    json_auto_t *metadata =
        json_pack("{ss ss ss ss ss ss ss ss}", "tensord.version", TD_SAVE_VERSION,
                  "tensord.header_crc32", "00000000", "format", "pt", "tensord.id", label->id,
                  "tensord.time", time, "tensord.workers", label->workers, "tensord.tensor_crc32",
                  sums, "tensord.state", w->manifest);
    return json_dumps(metadata, JSON_COMPACT);
}

/* Its length does not depend on the checksums. */
static td_status write_header(const checkpoint_writer *w, const td_save_label *label, td_error *err)
{
    TD_AUTO_FREE td_array_info *infos = TD_NEW_ARRAY(td_array_info, w->count);
    for (size_t i = 0; i < w->count; i++) {
        const td_tensor *tensor = w->entries[i].tensor;
        infos[i] = (td_array_info){w->entries[i].key, tensor->dtype, (size_t)tensor->rank,
                                   .bytes = td_tensor_bytes(tensor)};
        memcpy(infos[i].shape, tensor->shape, infos[i].rank * sizeof(int64_t));
    }
    TD_AUTO_FREE char *header = NULL, *metadata = strlen(w->manifest) < TD_SAFETENSORS_MAX_HEADER
                                                      ? make_metadata(w, label)
                                                      : NULL;
    td_status status =
        metadata ? td_safetensors_header(metadata, infos, w->count, &header, err) : TD_LIMIT;
    if (status == TD_LIMIT)
        return td_fail(err, TD_LIMIT,
                       "the names and functions need more than the %d bytes of a header",
                       TD_SAFETENSORS_MAX_HEADER);
    TD_TRY(status);
    char *digits = header + strlen(TD_SAVE_PREFIX(TD_SAVE_VERSION));
    const char *rest = digits + TD_SAVE_CRC_DIGITS;
    TD_AUTO_FREE char *sum = td_format("%08lx", crc32_z(0, (const Bytef *)rest, strlen(rest)));
    memcpy(digits, sum, TD_SAVE_CRC_DIGITS);
    if (fseeko(w->out, 0, SEEK_SET) != 0)
        return td_file_fail(w->path, err);
    td_safetensors_write(w->out, header);
    return ferror(w->out) ? td_file_fail(w->path, err) : TD_OK;
}

/* ---- The tensors */

static td_status write_tensor(const checkpoint_writer *w, file_tensor *e, td_error *err)
{
    const td_tensor *tensor = e->tensor;
    uint64_t bytes = td_tensor_bytes(tensor);
    for (uint64_t done = 0, size = 0; done < bytes; done += size) {
        if (w->abandoned && atomic_load(w->abandoned))
            return td_fail(err, TD_FAILED, "cancelled");
        size = TD_MIN(bytes - done, TD_SAVE_CHUNK);
        const char *chunk = w->chunk;
        TD_AUTO_TENSOR td_tensor *slice = NULL, *packed = NULL;
        if (td_on_host(tensor) && td_tensor_is_contiguous(tensor)) {
            chunk = (char *)tensor->data + done;
        } else if (td_on_host(tensor)) {
            td_save_gather(tensor, done, size, w->chunk);
        } else if (td_tensor_is_contiguous(tensor)) {
            TD_TRY(td_gpu_download(w->runtime, tensor->device, w->chunk,
                                   (char *)tensor->data + done, size, err));
        } else {
            TD_TRY(td_save_slice(tensor, done, &slice, err));
            TD_TRY(td_basic_pack(w->runtime, slice, &packed, err));
            chunk = packed->data;
            size = td_tensor_bytes(packed);
        }
        e->crc = (uint32_t)crc32_z(e->crc, (const Bytef *)chunk, size);
        if (fwrite(chunk, size, 1, w->out) != 1)
            return td_file_fail(w->path, err);
    }
    return TD_OK;
}

static td_status fill(const checkpoint_writer *w, td_save_label *label, td_error *err)
{
    TD_TRY(write_header(w, label, err));
    for (size_t i = 0; i < w->count; i++)
        TD_TRY(write_tensor(w, &w->entries[i], err));
    label->bytes = (uint64_t)ftello(w->out);
    TD_TRY(write_header(w, label, err));
    return fflush(w->out) == 0 && fsync(fileno(w->out)) == 0 ? TD_OK : td_file_fail(w->path, err);
}

static td_status write_file(checkpoint_writer *w, td_save_label *label, td_error *err)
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
    json_auto_t *taken = json_object(), *reserved = json_object();
    TD_AUTO_FREE char *chunk = td_allocate(TD_SAVE_CHUNK, 1);
    checkpoint_writer w = {runtime, path, abandoned, taken, reserved, .chunk = chunk};
    reserve_keys(&w, td_tree_find(image, "cells"));
    json_t *manifest = td_manifest_encode(image, &(td_tensor_codec){note_tensor, .self = &w});
    td_status status = place_tensors(&w, err);
    w.manifest = json_dumps(manifest, JSON_COMPACT);
    json_decref(manifest);
    if (w.count)
        qsort(w.entries, w.count, sizeof(file_tensor), compare_entries);

    if (status == TD_OK)
        status = write_file(&w, label, err);
    for (size_t i = 0; i < w.count; i++)
        free(w.entries[i].key);
    for (size_t i = 0; i < w.use_count; i++) {
        td_tensor_unref(w.aliases[i].tensor);
        td_tensor_unref(w.aliases[i].block);
    }
    free(w.uses);
    free(w.aliases);
    free(w.entries);
    free(w.manifest);
    return status;
}
