/* Finds a model's keys among the names of a file's tensors. They may differ by a prefix: a wrapper
 * module adds one to the keys, and Hugging Face's models with a head add one for their base. */
#pragma once

#include "client/formats/shards.h"
#include "client/model/model.h"

/* Sets `found[i]` for each weight that the files have under one of its keys, and leaves the others
 * as they are. Warns if that takes a prefix, and fails if several would do. */
td_status td_weights_match(td_model *model, const char *path, const td_shards *files,
                           td_shard_tensor *found, td_error *err);
