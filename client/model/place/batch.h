/* Micro-batches: follows the batch through a graph, and rewrites the graph so that its parts
 * together give what the whole batch gives. Whatever is not known to do so is refused. */
#pragma once

#include "client/model/place.h"

/* How a value, as a part computes it, relates to that of the whole batch. */
typedef enum td_batch_role {
    TD_BATCH_SHARED,    /* it is the same */
    TD_BATCH_ROWS,      /* it is the part's slice of one dimension */
    TD_BATCH_POSITIONS, /* the same, but it numbers its rows from 0, and so can only index them */
    TD_BATCH_MULTIPLE,  /* a number in proportion to the rows */
    TD_BATCH_NUMBER,    /* another number that follows from the rows */
    TD_BATCH_SUM,       /* the whole is the sum of the parts' */
    TD_BATCH_MEAN,      /* the whole is the mean of the parts', weighted by their rows */
    TD_BATCH_LATE,      /* no part has it: the epilogue computes it */
} td_batch_role;

typedef struct td_batch_value {
    td_batch_role role;
    /* For rows and positions. Their dimension is, in row-major order, `outer` times the batch times
     * some more. Like `size`, that is at the example's sizes. */
    size_t rank; /* 0 if it is not known */
    size_t from_end;
    int64_t size;
    double outer;

    const Td__Instruction *origin; /* that first looked at the whole batch */
    bool gradient;                 /* it may require grad */
    bool statistics;               /* it is batch norm's new running mean or variance */
} td_batch_value;

/* Where an instruction runs. */
typedef enum td_batch_place {
    TD_IN_PARTS,
    TD_IN_EPILOGUE,
    TD_IN_EITHER,    /* arithmetic on the batch's size, which runs wherever it is needed */
    TD_COUNTED_LOSS, /* a mean over the targets that are not ignored */
} td_batch_place;

typedef struct td_batch {
    td_model *model;
    td_model_graph *graph;
    uint32_t input;   /* the first that has the batch */
    uint64_t symbols; /* the dynamic sizes that are the batch */
    int64_t example;
    td_batch_value *values;
    td_batch_place *places; /* for each instruction of the graph's one stage */
    bool has_batch_norm;    /* in train mode */
} td_batch;

static inline bool td_batch_is_cut(const td_batch_value *value)
{
    return value->role == TD_BATCH_ROWS || value->role == TD_BATCH_POSITIONS;
}

static inline bool td_batch_is_number(const td_batch_value *value)
{
    return value->role == TD_BATCH_MULTIPLE || value->role == TD_BATCH_NUMBER;
}

/* batch.c: fills in everything, and the inputs' `batched` and the graph's `least_rows`. */
td_status td_batch_follow(td_batch *batch, td_model *model, td_model_graph *graph, td_error *err);
void td_batch_clear(td_batch *batch);

/* rows.c: gives the results their roles, for an instruction that reads rows, or makes them
 * from the batch's size. Returns NULL, or else what is wrong, such as "mixes the examples". */
const char *td_batch_apply_rule(td_batch *batch, const Td__Instruction *instruction,
                                td_batch_place *place);
/* Gives a value the rows that its shape shows. False unless just one dimension has the batch. */
bool td_batch_find_rows(td_batch *batch, uint32_t value);

/* micro_batches.c: rewrites the graph, which still has one stage afterwards. */
typedef struct td_batch_notes {
    bool has_batch_norm;
    bool loses_gradients;  /* under 1F1B, of results other than the loss */
    const char *why_gpipe; /* NULL if it has a loss */
} td_batch_notes;

td_status td_cut_batch(td_model *model, td_model_graph *graph, const td_place_options *options,
                       td_batch_notes *notes, td_error *err);
