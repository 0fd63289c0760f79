/* batch_norm on the host, for an input of [batch,channels,places] in float32 or float64. It takes
 * fewer passes than the composition that serves every other case, and saves only its input. */
#pragma once

#include "daemon/ops/op.h"

bool td_suits_channel_norm(const td_tensor *x);

/* Each channel's mean, and its variance without correction. They have no gradient. */
void td_channel_moments(td_scope *s, td_tensor *x, td_tensor **mean, td_tensor **variance);

/* Of (input, mean, variance, weight?, bias?, training, eps). In training, the mean and the variance
 * must be the input's. */
td_rule td_channel_norm;
td_derivative td_channel_norm_backward;
