/* Tables of calls, in the words of calls.h. */
#pragma once

#include "tests/unit/ops/calls.h"

typedef struct known_call {
    const char *call, *results;
    const char *gradients; /* NULL if they are not checked */
} known_call;

typedef struct bad_call {
    const char *call, *message;
} bad_call;

typedef struct call_tables {
    const known_call *known;
    size_t known_count;
    const bad_call *bad;
    size_t bad_count;
} call_tables;

extern const call_tables products_tables, layers_tables, windows_tables, losses_tables;
extern const call_tables activations_tables, resampling_tables, sequences_tables, volumes_tables;

TCase *fused_attention(void);

/* Calls that are large enough to be cut into tiles, patches and blocks. */
TCase *large_calls(void);

/* Calls that the kernels for special cases take. */
TCase *direct_kernels(void);
