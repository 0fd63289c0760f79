/* What each op does with the batch. An op that has no rule is refused.
 *
 * The export's shapes do much of the work: each result must have the batch in just one dimension,
 * as large as in the operands. A rule says what they cannot show, such as a flip's dimension. */
#pragma once

#include "client/model/place/batch.h"

typedef struct td_batch_rule td_batch_rule;

typedef struct td_rule_use {
    td_batch *batch;
    const Td__Instruction *instruction;
    const td_batch_rule *rule;
    const td_batch_value *rows; /* the first operand that is cut, or NULL */
    td_batch_role role;         /* of the results */
    td_batch_place place;
} td_rule_use;

enum {
    BROADCASTS = 1 << 0, /* its operands line up at their last dimensions, and so does its result */
    KEEPS_RANK = 1 << 1, /* its result has the batch where the operands have it */
    MOVES = 1 << 2,      /* it changes no element, so positions stay positions */
    LEADING = 1 << 3,    /* the batch must be dimension 0 */
    SIZED = 1 << 4,      /* its lists may hold the batch's size, which the result then shows */
    CREATES = 1 << 5,    /* given that size, it makes rows that are all alike */
    RESHAPES = 1 << 6, /* it keeps the row-major order, but not the size of the batch's dimension */
    ANY_SIZE = 1 << 7, /* its check has looked at the operands that hold the batch's size */
    ALIGNED = 1 << 8,  /* its operands have the batch in the same place */
    INDEXES = 1 << 9,  /* its check has looked at the operands that are positions */

    EVERY_DIM = INT32_MIN,
};

struct td_batch_rule {
    const char *ops;
    unsigned flags;
    unsigned whole;  /* a bit for each argument that must not be cut */
    size_t trailing; /* it works along so many last dimensions */
    struct {
        const char *key;
        size_t position;
        int64_t absent;
    } along; /* the argument that names the dimensions along which it works on its first argument */
    size_t reduces;   /* the position of the dimensions that it removes, unless the next argument
                         keeps them */
    size_t reduction; /* the position of a loss's */
    bool (*check)(td_rule_use *use);
};

/* NULL if the op has none. */
const td_batch_rule *td_batch_rule_of(const Td__Instruction *instruction);

/* Whether that argument, which is `absent` if it is not given, may name the batch's dimension. */
bool td_rule_works_along(const td_rule_use *use, const td_batch_value *rows, size_t position,
                         const char *key, int64_t absent);

static inline const td_batch_value *value_at(const td_rule_use *use, const Td__Operand *operand)
{
    return &use->batch->values[operand->kind_case == TD__OPERAND__KIND_VALUE ? operand->value : 0];
}

static inline const td_model_value *known_of(const td_rule_use *use, const td_batch_value *value)
{
    return &use->batch->graph->values[value - use->batch->values];
}

static inline Td__Operand **end_of(const td_rule_use *use)
{
    return use->instruction->operands + use->instruction->n_operands;
}
