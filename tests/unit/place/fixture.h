/* Builds models as the import leaves them, and checks what placement makes of them.
 *
 * A shape is words such as "B 3B 8": B is the batch, which is 4 in the example, and S another
 * dynamic size, which is 6. It may start with "int64", or with "#" for a plain number. */
#pragma once

#include "client/model/place.h"
#include "tests/unit/main.h"

typedef struct test_model {
    td_model model;
    td_model_graph *graph; /* the one being built */
    td_place_options options;
    td_placement placement;
} test_model;

/* Values 1 to `weights` are its weights, each of which is trainable, and an unused scalar until
 * weight() describes it. */
void start_model(test_model *t, size_t weights, size_t workers);
void start_graph(test_model *t, Td__Graph__Mode mode);
Td__Weight *weight(test_model *t, uint32_t value, const char *key, const char *shape);
uint32_t input(test_model *t, const char *shape);

/* The call is words: the op, then "v7" for a value, "[2" for a list of two, "{2" for a map, "null",
 * "true", numbers and texts, each with an optional "key=". A NULL shape is unknown. */
uint32_t emit(test_model *t, const char *module, const char *shape, const char *call, ...)
    __attribute__((format(printf, 4, 5)));
void returns(test_model *t, const char *results, ...) __attribute__((format(printf, 2, 3)));
void update(test_model *t, uint32_t weight, uint32_t value);

/* Residual layers "layers.N" of width 64, which use two weights each from `first` on. */
uint32_t layers(test_model *t, uint32_t x, size_t count, uint32_t first);

/* On success, also asserts that the program keeps the rules of proto/program.proto. */
td_status place(test_model *t, td_error *err);

/* Such as "0 1 0". It is in the model's pool, as is the next. */
const char *stage_workers(test_model *t, size_t graph);
const char *ops_of(test_model *t, size_t count, Td__Instruction **instructions);

Suite *cuts_suite(void);
Suite *hostile_suite(void);
Suite *micro_batches_suite(void);
