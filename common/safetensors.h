/* Reads and writes the header of a safetensors file. The file is the header's length as eight
 * little-endian bytes, the header in JSON, and the tensors' bytes end to end. */
#pragma once

#include <stdio.h>

#include "common/array_info.h"
#include "common/scanner.h"

#define TD_SAFETENSORS_METADATA "__metadata__"

enum {
    TD_SAFETENSORS_MAX_HEADER = 100000000,
    TD_SAFETENSORS_ALIGNMENT = 8, /* spaces pad the header to a multiple of it */
};

typedef struct td_safetensors_tensor {
    td_array_info info; /* with no dtype and no bytes if `code` is not that of a dtype */
    td_excerpt code;
    uint64_t offset, size; /* of its bytes, after the header */
    const char *text;      /* its description in the header */
} td_safetensors_tensor;

/* Visits each tensor, in the header's order, and keeps none. The name lasts for the visit. The
 * caller checks that names are distinct and that the tensors fill the data. */
typedef td_status td_safetensors_visitor(void *state, td_safetensors_tensor *tensor, td_error *err);
td_status td_safetensors_read(const char *header, td_safetensors_visitor *visit, void *state,
                              td_error *err);

/* Reads one description, which has no name. */
td_status td_safetensors_describe(td_scanner *scanner, td_safetensors_tensor *tensor,
                                  td_error *err);

/* Works out `info.bytes`, and fails unless that is its size. Reading does so for known dtypes. */
td_status td_safetensors_measure(td_safetensors_tensor *tensor, td_error *err);

/* Prints a comma and a tensor's member of the header, and moves `offset` past its bytes. */
td_status td_safetensors_print_tensor(FILE *out, const td_array_info *info, uint64_t *offset,
                                      td_error *err);

/* Makes the header for tensors that will lie in this order. `metadata` is a JSON object, and comes
 * first. The caller frees `*header`, also after a failure. */
td_status td_safetensors_header(const char *metadata, const td_array_info *tensors, size_t count,
                                char **header, td_error *err);

/* Writes the length and the header. The caller checks the stream for errors. */
void td_safetensors_write(FILE *out, const char *header);
