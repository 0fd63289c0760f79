/* The three convolution kernels for the usual case: float32, and enough channels to fill a vector.
 * Each returns whether the call was of that kind. If not, it has done nothing. */
#pragma once

#include "daemon/ops/op.h"

bool td_convolve_directly(td_scope *s, td_application *app);
bool td_convolve_back_directly(td_scope *s, td_application *app);
bool td_convolve_weight_directly(td_scope *s, td_application *app);
