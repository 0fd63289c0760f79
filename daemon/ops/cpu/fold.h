/* CPU kernels along dimensions. The results are contiguous, and not empty. */
#pragma once

#include "daemon/ops/pointwise.h"

/* Joins the elements along the dimensions in `mask` with plus, mul, maximum or minimum. */
void td_cpu_fold(td_scope *s, td_formula join, td_tensor *input, unsigned mask, td_tensor *result);

/* The same after `map`, a formula of one operand, is applied to each element. It computes in the
 * result's dtype. The input is not empty. */
void td_cpu_map_and_fold(td_scope *s, td_formula map, td_formula join, td_tensor *input,
                         unsigned mask, td_tensor *result);

/* The position of the first NaN, or else of the first greatest or least element. Positions are
 * row-major over the dimensions in `mask`. */
void td_cpu_find_extreme(td_scope *s, bool greatest, td_tensor *input, unsigned mask,
                         td_tensor *result);

/* Running sums, products or extremes along `dim`, from the far end if `reverse`. */
void td_cpu_scan(td_scope *s, td_formula join, bool reverse, td_tensor *input, int dim,
                 td_tensor *result);
