/* A model on its way from an export to the workers: a program (proto/program.proto), and what the
 * client knows about it besides. Importing gives each graph one stage, and placing cuts that up. */
#pragma once

#include <stdbool.h>

#include "common/dtype.h"
#include "common/error.h"
#include "common/pool.h"
#include "proto/program.pb-c.h"

enum {
    TD_MAX_GRAPHS = 2
};

/* A dimension's size, or a plain number. */
typedef struct td_model_size {
    int64_t example; /* at the export's example inputs */
    uint64_t
        symbols;    /* a bit for each dynamic size that it depends on; the last is for all others */
    bool is_symbol; /* it is that one dynamic size itself */
} td_model_size;

/* What the export says of a value. */
typedef struct td_model_value {
    bool known; /* false for a value that only the import made, inside one of the export's nodes */
    td_dtype dtype; /* TD_NO_DTYPE for a plain number, whose size is `sizes[0]` */
    size_t rank;
    td_model_size *sizes;
    bool misstated; /* it follows from an LSTM's last state, and may have a dimension less */
} td_model_value;

typedef struct td_model_graph {
    Td__Graph *graph;
    td_model_value *values; /* by number, `graph->value_count` of them; from malloc() */
    size_t value_capacity;
    int64_t least[64]; /* for each bit of `symbols`, the smallest size that the export allows */
} td_model_graph;

/* Zeroed, it is empty. */
typedef struct td_model {
    td_pool pool; /* holds the program, and the values' sizes */
    Td__Program *program;
    td_model_graph graphs[TD_MAX_GRAPHS];
    const char **warnings; /* sentences without a final stop, as an error's are */
    size_t n_warnings;
} td_model;

void td_model_clear(td_model *model);

void td_model_warn(td_model *model, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define TD_NO_WEIGHT UINT32_MAX

/* The index of the weight that an operand is, or TD_NO_WEIGHT. */
static inline uint32_t td_operand_weight(const Td__Program *program, const Td__Operand *operand)
{
    bool is_value = operand->kind_case == TD__OPERAND__KIND_VALUE;
    return is_value && operand->value <= program->n_weights ? operand->value - 1 : TD_NO_WEIGHT;
}

/* An initialised message in the pool: `TD_MODEL_NEW(model, Td__Stage, td__stage)`. */
void *td_model_message(td_model *model, const ProtobufCMessageDescriptor *descriptor);
#define TD_MODEL_NEW(model, type, prefix) ((type *)td_model_message(model, &prefix##__descriptor))

/* Appends to a repeated field that only this has added to, or that has been set back to no items:
 * `TD_MODEL_ADD(model, stage, instructions, instruction)`. */
void *td_model_grow(td_model *model, void *items, size_t count, size_t size);
#define TD_MODEL_ADD(model, message, field, item)                                      \
    ((message)->field = td_model_grow((model), (message)->field, (message)->n_##field, \
                                      sizeof(__typeof__(*(message)->field))),          \
     (message)->field[(message)->n_##field] = (item), (void)(message)->n_##field++)

/* The number of a new value, of which nothing is known. */
uint32_t td_model_new_value(td_model_graph *graph);
