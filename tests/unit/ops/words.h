/* Reads the arguments of samples and of test calls; calls.h gives the syntax. */
#pragma once

#include "daemon/ops/call.h"

enum {
    MAX_VARIABLES = 32
};

typedef struct arguments {
    td_dtype dtype;   /* of the sample words f, p and u */
    bool whole;       /* they get small whole values */
    bool strided;     /* no tensor is contiguous */
    td_device device; /* where calls run; the tensors here and the results stay on the host */
    size_t drawn;     /* how many random values have been used */

    td_value list;
    td_tensor *variables[MAX_VARIABLES]; /* borrowed from the list */
    uint32_t variable_count;
} arguments;

/* Fills in the second part, from the settings in the first. Bad text aborts. */
void arguments_read(arguments *a, td_runtime *runtime, const char *text);

td_status arguments_call(const arguments *a, td_runtime *runtime, const char *op, td_value *results,
                         td_tape **tape, td_error *err);

/* td_tape_backward() for such a call. */
td_status arguments_backward(const arguments *a, td_runtime *runtime, const td_tape *tape,
                             td_tensor *const *seeds, td_tensor **gradients, td_error *err);

/* The address of the element at a row-major position. */
void *element_address(const td_tensor *tensor, int64_t position);

/* An uninitialised tensor with reversed strides, gaps, and an offset. */
td_tensor *strided_new(td_runtime *runtime, td_dtype dtype, int rank, const int64_t *shape);
