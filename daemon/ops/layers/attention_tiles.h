/* The loops of fused attention, in float32.
 *
 * A group is the query heads that share a key head. Its rows are its queries, in order of position
 * and then of head, so that one pass over the keys serves all its heads. A tile of rows meets a
 * block of keys at a time, and keeps each row's highest score and sum of exponentials so far. */
#pragma once

#include "daemon/ops/layers/cpu_attention.h"

enum {
    TD_ATTENTION_TILE = 64,    /* rows */
    TD_ATTENTION_BLOCK = 64,   /* keys */
    TD_ATTENTION_PADDING = 16, /* the rows of a buffer are a multiple of so many elements */
};

static inline int64_t td_attention_padded(int64_t count)
{
    return (count + TD_ATTENTION_PADDING - 1) / TD_ATTENTION_PADDING * TD_ATTENTION_PADDING;
}

typedef struct td_attention_job {
    td_attention call;
    const td_runtime *runtime;
    int64_t groups, heads, rows, tiles; /* the last three are of one group */
    int64_t queries, keys, width, value_width;
    bool few_rows; /* vectors run along a row, since there are too few to run across them */

    /* Going forward, each part of a tile takes `part_keys` keys. Going backward, a group's parts
     * take its tiles in turn. */
    int64_t parts, part_keys;

    float *out;
    float *statistics; /* each query's highest score, and the reciprocal of its sum */
    float *partial;    /* for each query and part: its highest score, its sum and its values */

    /* For each group and block, or NULL: 0 until a tile has looked at the block's elements. */
    atomic_uchar *examined;

    /* Each may be NULL. The last two start as zeros, with padded rows for each part and group. */
    const td_tensor *gradient;
    float *by_query, *by_key, *by_value;

    float *scratch; /* `scratch_count` elements for each thread */
    int64_t scratch_count;
} td_attention_job;

typedef struct td_attention_loops {
    int64_t (*scratch_count)(const td_attention_job *job);
    td_piece *forward;  /* over groups, tiles and parts */
    td_piece *merge;    /* over all queries, if there are several parts */
    td_piece *backward; /* over parts and groups */
} td_attention_loops;

TD_SIMD_DECLARE(const td_attention_loops, td_attention_loops);
