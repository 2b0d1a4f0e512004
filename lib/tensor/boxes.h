// Parts of a bundle, and the walk through their bytes.
//
// A box is an N-dimensional part of one tensor. A box's data is laid out like a tensor of the box's
// own shape, and the data of a list of boxes is each box's data in turn. A slice is a stretch of
// that data which lies in one piece in the tensor.
#ifndef TD_TENSOR_BOXES_H
#define TD_TENSOR_BOXES_H

#include "tensor/bundle.h"
#include "tensor/region.h"

typedef struct td_box {
  size_t index;           // The tensor's index in the bundle.
  const char *tied_name;  // The further name by which the tensor was asked for, or NULL.
  const td_range *ranges; // One range for each axis, or NULL for the whole tensor.
  const int64_t *dims;    // The lengths of the ranges, if there are any.
  uint64_t size;
  uint64_t start;      // The offset of the box's first byte in the tensor.
  uint64_t slice_size; // The size of each slice; for strings, the size of the first slice.
  // Rows of strings are two slices: their lengths, and their text, which starts at this offset in
  // the tensor.
  uint64_t text_start;
} td_box;

td_box td_box_whole(const td_bundle *bundle, size_t index);

// The ranges must lie inside the tensor, and both arrays must outlast the box. For strings, the
// caller has to set the size and the offsets, which depend on the data.
td_box td_box_cut(const td_bundle *bundle, size_t index, const td_range *ranges,
                  const int64_t *dims);

// Describes a tensor that holds just the box. The view has no data.
td_view td_box_view(const td_bundle *bundle, const td_box *box);

td_region td_box_region(const td_bundle *bundle, const td_box *box);

typedef struct td_boxes {
  const td_box *items; // NULL stands for every tensor, whole.
  size_t count;
  uint64_t size;
} td_boxes;

static inline td_boxes td_boxes_all(const td_bundle *bundle) {
  return (td_boxes){NULL, bundle->count, bundle->size};
}

static inline td_box td_boxes_at(const td_bundle *bundle, td_boxes boxes, size_t number) {
  return boxes.items ? boxes.items[number] : td_box_whole(bundle, number);
}

typedef struct td_slice {
  size_t index;
  uint64_t offset;
  uint64_t size;
} td_slice;

// A position in the data of some boxes. The position borrows the bundle and the boxes.
typedef struct td_slices {
  const td_bundle *bundle;
  td_boxes boxes;
  uint64_t position;
  size_t next_number; // The place in `boxes` of the box after `box`.
  td_box box;
  uint64_t box_offset;
} td_slices;

// `position` must be no more than the boxes' size.
void td_slices_init(td_slices *slices, const td_bundle *bundle, td_boxes boxes, uint64_t position);

static inline uint64_t td_slices_left(const td_slices *slices) {
  return slices->boxes.size - slices->position;
}

// td_slices_take, td_slices_take_run and td_slices_skip move on by at least one byte and at most
// `limit`, so some data must be left.

// Takes the next slice.
td_slice td_slices_take(td_slices *slices, uint64_t limit);

// Takes the next slice, and those that follow it in the bundle. The result may therefore run on
// from its tensor into the next ones.
td_slice td_slices_take_run(td_slices *slices, uint64_t limit);

// Moves on inside one box, which is then `slices->box`, and returns by how much.
uint64_t td_slices_skip(td_slices *slices, uint64_t limit);

#endif
