/* The equations of einsum, such as "bij,bjk->bik". */
#pragma once

#include "daemon/ops/op.h"

/* A label is a letter, or one of the dimensions that an ellipsis stands for. There are 64, so that
 * a set of them is a uint64_t. */
enum {
    TD_LETTERS = 52,
    TD_LABELS = TD_LETTERS + TD_MAX_RANK,
};

/* A label for each dimension of a tensor. */
typedef struct td_term {
    int rank;
    uint8_t labels[TD_MAX_RANK];
} td_term;

typedef struct td_equation {
    td_term *inputs; /* one for each operand, owned by the scope */
    td_term output;
    int64_t sizes[TD_LABELS]; /* which the operands' dimensions broadcast to */
} td_equation;

/* Reads the text, and checks it against the operands. Returns whether all is well. */
bool td_equation_read(td_scope *s, const char *text, size_t count, td_tensor *const *operands,
                      td_equation *equation);

static inline uint64_t td_label_bit(int label)
{
    return (uint64_t)1 << label;
}

static inline uint64_t td_term_set(const td_term *term)
{
    uint64_t set = 0;
    for (int i = 0; i < term->rank; i++)
        set |= td_label_bit(term->labels[i]);
    return set;
}
