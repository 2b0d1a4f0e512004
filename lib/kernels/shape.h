// Shapes, axes and indices, as kernels need them. A failure is TD_INVALID_ARGUMENT, and `name` is
// what its message calls the input.
#ifndef TD_KERNELS_SHAPE_H
#define TD_KERNELS_SHAPE_H

#include "base/limits.h"
#include "base/text.h"
#include "graph/context.h"
#include "tensor/view.h"

#define td_kernel_refuse(context, ...) td_kernel_fail(context, TD_INVALID_ARGUMENT, __VA_ARGS__)

// For a signature: the usual attribute that is the dtype of an axis or a shape.
#define TD_INDEX_TYPE "{int32, int64} = DT_INT32"

// Also holds any other list that has a number for each axis.
typedef struct td_shape {
  size_t rank;
  int64_t dims[TD_MAX_RANK];
} td_shape;

void td_shape_init(td_shape *shape, const td_view *view);

// "[2,3]"
td_phrase td_shape_text(const td_shape *shape);

// Their product. It can only stick at UINT64_MAX for some of the dims of a tensor that is empty.
uint64_t td_dims_count(size_t rank, const int64_t *dims);

static inline uint64_t td_view_count(const td_view *view) {
  return td_dims_count(view->rank, view->dims);
}

// An element of a tensor of signed integers, or of uint8.
static inline int64_t td_view_index(const td_view *view, uint64_t position) {
  if (view->dtype == TD_INT32) return ((const int32_t *)view->data)[position];
  if (view->dtype == TD_INT64) return ((const int64_t *)view->data)[position];
  if (view->dtype == TD_INT16) return ((const int16_t *)view->data)[position];
  if (view->dtype == TD_INT8) return ((const int8_t *)view->data)[position];
  return ((const uint8_t *)view->data)[position];
}

// For an input of any dtype.
TD_MUST_USE td_code td_kernel_check_scalar(td_kernel_context *context, size_t input,
                                           const char *name);

// These read an input of one of those dtypes, which must have rank 0 and rank 1.
TD_MUST_USE td_code td_kernel_read_scalar(td_kernel_context *context, size_t input,
                                          const char *name, int64_t *out_value);
TD_MUST_USE td_code td_kernel_read_vector(td_kernel_context *context, size_t input,
                                          const char *name, td_shape *out_values);

// For the ops that old graphs use loosely. The first also takes a scalar, and the second checks
// that an input of any dtype is a scalar or a vector of one element.
TD_MUST_USE td_code td_kernel_read_dims(td_kernel_context *context, size_t input, const char *name,
                                        td_shape *out_values);
TD_MUST_USE td_code td_kernel_check_single(td_kernel_context *context, size_t input,
                                           const char *name);

// Reads a vector that has a number for each axis of the first input.
TD_MUST_USE td_code td_kernel_read_per_axis(td_kernel_context *context, size_t input,
                                            const char *name, td_shape *out_values);

// Checks that each of them is in [0, length).
TD_MUST_USE td_code td_kernel_check_indices(td_kernel_context *context, const td_view *indices,
                                            int64_t length);

// Makes an output of int32 or int64 a vector of these, or a scalar if `rank` is 0. Fails if one is
// too big for it.
TD_MUST_USE td_code td_kernel_give_integers(td_kernel_context *context, size_t output, size_t rank,
                                            const int64_t *values, uint64_t count);

// Checks an axis against a rank. One that is negative counts from the end.
TD_MUST_USE td_code td_kernel_axis(td_kernel_context *context, int64_t axis, size_t rank,
                                   size_t *out_axis);

// Fails if a length, from td_add or td_multiply, is too much for a dimension.
TD_MUST_USE td_code td_kernel_set_dim(td_kernel_context *context, td_shape *shape, size_t axis,
                                      uint64_t length);

// Fails if the shape has no room for another axis.
TD_MUST_USE td_code td_kernel_insert_axis(td_kernel_context *context, td_shape *shape, size_t axis,
                                          int64_t length);

// The shape that the views broadcast to. Only their ranks and dims matter.
TD_MUST_USE td_code td_kernel_broadcast(td_kernel_context *context, const td_view *views,
                                        size_t count, td_shape *out_shape);

#endif
