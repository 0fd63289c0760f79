/* What the imported graphs do with each weight. */
#pragma once

#include "client/model/model.h"

typedef struct td_weight_use {
    bool used;     /* in any way */
    bool updated;  /* a call gives it a new value */
    bool embedded; /* it is the table of an `embedding` */
    /* An op that reads its elements other than as the weight of `linear` or `embedding`, or NULL.
     */
    const char *other_reader;
} td_weight_use;

/* Whether the instruction needs only the shapes of its operands. */
bool td_reads_only_shapes(const Td__Instruction *instruction);

/* Whether that operand is the weight of `linear` or of `embedding`. */
bool td_is_layer_weight(const Td__Instruction *instruction, size_t operand);

/* One for each weight. The caller frees them. */
td_weight_use *td_weight_uses(const td_model *model);
