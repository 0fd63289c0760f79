/* Helpers that the shape, indexing and creation ops share. */
#pragma once

#include <inttypes.h>

#include "daemon/ops/compose.h"
#include "daemon/ops/cuda/kernels.h"

/* The last parameters of an op that makes a tensor. */
#define TD_PLACEMENT "dtype? dtype=None, Device? device=None"

/* Whether a result may have that many dimensions. */
bool td_check_rank(td_scope *s, size_t rank);

/* Whether a tensor of that shape is within the limits, before any work is spent on it. */
bool td_check_shape(td_scope *s, td_dtype dtype, const td_shape *shape);

/* A list as a shape. Only its length is checked. */
td_shape td_shape_from(td_scope *s, td_arg sizes);

/* The tensor's shape, with another size in one dimension. */
td_shape td_shape_with(const td_tensor *tensor, int dim, int64_t size);

static inline td_arg td_sizes(const td_shape *shape)
{
    return td_ints((size_t)shape->rank, shape->sizes);
}

#define TD_SHAPE_TEXT(shape) (td_shape_text((size_t)(shape).rank, (shape).sizes).text)

/* The product of a list, or INT64_MAX if it overflows or has a negative number. */
int64_t td_product(td_arg sizes);

/* The elements of the shape that is the first argument, or of that one size. */
td_work td_work_sizes;

/* For an op that copies its input only if that is not contiguous. */
td_work td_work_packing;

static inline td_dtype td_dtype_or(const td_arg *dtype, td_dtype fallback)
{
    return dtype->kind == TD_ARG_NONE ? fallback : dtype->dtype;
}

static inline td_device td_device_or(const td_arg *device, td_device fallback)
{
    return device->kind == TD_ARG_NONE ? fallback : device->device;
}

/* A view that has one number everywhere, on the device of `like` and in its dtype. */
td_tensor *td_constant(td_scope *s, td_arg number, const td_tensor *like, td_arg sizes);

/* The int64 numbers from `start` up to `end`. */
td_tensor *td_iota(td_scope *s, int64_t start, int64_t end, td_device device);

/* A 0-d tensor as a vector, and any other as it is. */
td_tensor *td_at_least_1d(td_scope *s, td_tensor *x);

/* None of the elements, in a shape that has none. The gradient is zero. */
td_tensor *td_nothing_of(td_scope *s, td_tensor *x, td_arg sizes);

/* The value of a tensor with one element, on any device. It is 0 if the scope has failed. */
td_arg td_read_back(td_scope *s, td_tensor *x);

/* An unrecorded view of `length` positions of one dimension, which the caller has checked. */
td_tensor *td_slice(td_scope *s, const td_tensor *x, int dim, int64_t start, int64_t length);
