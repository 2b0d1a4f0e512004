// Copying items between two strided arrays: the work of most ops that only move data.
#ifndef TD_KERNELS_COPY_H
#define TD_KERNELS_COPY_H

#include "kernels/shape.h"

// Only axes longer than 1 are kept, and no tensor has more of those, unless it is empty.
enum { TD_MAX_COPY_RANK = 64 };

// Offsets and strides count items, modulo 2^64. So a stride may be negative, and the overflows that
// an empty tensor's shape can cause are harmless.
typedef struct td_copy_axis {
  uint64_t length;
  uint64_t from;
  uint64_t to;
} td_copy_axis;

// Zeroed, it copies one item.
typedef struct td_copy_plan {
  uint64_t from; // Where the first item is,
  uint64_t to;   // and where it goes.
  bool is_empty;
  size_t rank;
  td_copy_axis axes[TD_MAX_COPY_RANK]; // The fastest first.
} td_copy_plan;

// Each axis goes outside those before it. The second is for a destination that has no gaps.
void td_copy_add_axis(td_copy_plan *copy, uint64_t length, uint64_t from_stride,
                      uint64_t to_stride);
void td_copy_add_dense_axis(td_copy_plan *copy, uint64_t length, uint64_t from_stride);

// Makes the copy that fills `shape` from a view that broadcasts to it.
void td_copy_init_broadcast(td_copy_plan *copy, const td_view *view, const td_shape *shape);

// Whether it takes just the first `count` items, in their order.
bool td_copy_is_whole(const td_copy_plan *copy, uint64_t count);

// Uses the idle threads, and fails only if it is cancelled.
TD_MUST_USE td_code td_copy_run(td_kernel_context *context, const td_copy_plan *copy,
                                const void *from, void *to, size_t item_size);

// The same for a copy that must not be left half done: it ignores a cancellation.
void td_copy_run_all(td_kernel_context *context, const td_copy_plan *copy, const void *from,
                     void *to, size_t item_size);

// Copies one item to `count` places in a row.
TD_MUST_USE td_code td_fill(td_kernel_context *context, const void *item, void *to,
                            size_t item_size, uint64_t count);

// The strides of a row-major array.
void td_dims_strides(size_t rank, const int64_t *dims, uint64_t *out_strides);

#endif
