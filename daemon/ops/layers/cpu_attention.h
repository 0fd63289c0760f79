/* Fused attention on the CPU, without dropout. It holds no more than a tile of scores on each
 * thread, and reads its tensors where they lie. */
#pragma once

#include "daemon/ops/cpu/isa.h"
#include "daemon/ops/scope.h"

/* The query is float32 and has every batch dimension. The key and the value are float32 or 16-bit.
 * The mask is NULL, bool or float32, with a row for each query and a column for each key. */
typedef struct td_attention {
    const td_tensor *query, *key, *value, *mask;
    bool causal; /* never with a mask */
    float scale;
    td_isa isa;
} td_attention;

/* Whether the kernel takes a query of that compute dtype, with these tensors' sizes. */
bool td_cpu_attention_suits(const td_tensor *query, const td_tensor *value);

/* Makes two results: the attention, and what its derivative needs to know of each softmax. */
void td_cpu_attention(td_scope *s, const td_attention *call, td_tensor *results[2]);

/* Makes the wanted gradients of the query, the key and the value. Those of the last two have yet
 * to be summed over the batch dimensions to which they were broadcast. */
void td_cpu_attention_backward(td_scope *s, const td_attention *call, td_tensor *const results[2],
                               const td_tensor *gradient, const bool wanted[3], td_tensor *by[3]);
