/* The tensors of one file, or of a model that is split over several as Hugging Face saves it. */
#pragma once

#include "client/formats/reader.h"
#include "client/formats/views.h"

typedef struct td_shard_tensor {
    td_reader *reader;
    size_t index;               /* in that reader */
    const td_stored_view *view; /* of that tensor, or NULL. A tensor comes after its views. */
} td_shard_tensor;

typedef struct td_shards {
    td_reader **readers;
    size_t reader_count, reader_capacity;
    td_shard_tensor *tensors; /* in an order in which they can be selected */
    size_t count, capacity;
    td_stored_views views;
} td_shards;

/* `path` is what td_reader_open() takes, an index such as model.safetensors.index.json, or a
 * model's folder. Every shard is opened, and must have the tensors that the index says. The caller
 * zeroes `*shards` first, and clears it even after a failure. */
td_status td_shards_open(const char *path, const td_read_options *options, td_shards *shards,
                         td_error *err);
void td_shards_clear(td_shards *shards);
