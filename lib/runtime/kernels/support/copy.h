// Copying items between two strided arrays: the work of most ops that only move data.
#ifndef TD_RUNTIME_KERNELS_SUPPORT_COPY_H
#define TD_RUNTIME_KERNELS_SUPPORT_COPY_H

#include "runtime/kernels/support/shape.h"

// A plan keeps only the axes longer than 1, and only an empty tensor can have more of those.
enum { TD_MAX_COPY_RANK = 64 };

// Offsets and strides count items, modulo 2^64. So a stride may be negative, and the overflows that
// an empty tensor's shape can cause are harmless.
typedef struct td_copy_axis {
  uint64_t length;
  uint64_t from;
  uint64_t to;
} td_copy_axis;

// A zeroed plan copies one item.
typedef struct td_copy_plan {
  uint64_t from; // The offset of the first item in the source.
  uint64_t to;   // The offset of the first item in the destination.
  bool is_empty;
  size_t rank;
  td_copy_axis axes[TD_MAX_COPY_RANK]; // The fastest axis comes first.
} td_copy_plan;

// Each new axis goes outside the earlier axes. td_copy_add_dense_axis is for a destination without
// gaps.
void td_copy_add_axis(td_copy_plan *copy, uint64_t length, uint64_t from_stride,
                      uint64_t to_stride);
void td_copy_add_dense_axis(td_copy_plan *copy, uint64_t length, uint64_t from_stride);

// Makes the copy that fills `shape` from a view that broadcasts to it.
void td_copy_init_broadcast(td_copy_plan *copy, const td_view *view, const td_shape *shape);

// Swaps the plan's source and destination.
void td_copy_reverse(td_copy_plan *copy);

// Returns whether the plan copies exactly the first `count` items, in their order.
bool td_copy_is_whole(const td_copy_plan *copy, uint64_t count);

// Runs the copy with the help of the executor's idle threads. Fails only if the run is cancelled.
TD_MUST_USE td_code td_copy_run(td_kernel_context *context, const td_copy_plan *copy,
                                const void *from, void *to, size_t item_size);

// Works as td_copy_run does, but ignores cancellation. It is for a copy that must not be left half
// done.
void td_copy_run_all(td_kernel_context *context, const td_copy_plan *copy, const void *from,
                     void *to, size_t item_size);

// Copies one item to `count` consecutive places.
TD_MUST_USE td_code td_fill(td_kernel_context *context, const void *item, void *to,
                            size_t item_size, uint64_t count);

// Gives the strides of a row-major array.
void td_dims_strides(size_t rank, const int64_t *dims, uint64_t *out_strides);

#endif
