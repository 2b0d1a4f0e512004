#include "tensor/boxes.h"

#include "base/assert.h"
#include "base/numbers.h"
#include "tensor/dtype.h"

td_box td_box_whole(const td_bundle *bundle, size_t index) {
  uint64_t size = td_tensor_view(bundle->slots[index].tensor).size;
  return (td_box){.index = index, .size = size, .slice_size = size};
}

// Returns where the byte at `offset` of a box of numbers lies in its tensor.
static uint64_t place_of(const td_view *tensor, const td_range *ranges, uint64_t offset) {
  uint64_t stride = td_dtype_size(tensor->dtype);
  uint64_t place = offset % stride;
  uint64_t element = offset / stride;
  for (size_t axis = tensor->rank; axis-- > 0;) {
    // Only a few axes can be longer than 1, so skipping the rest makes a high rank cheap.
    if (tensor->dims[axis] == 1) continue;
    uint64_t length = (uint64_t)ranges[axis].length;
    place += ((uint64_t)ranges[axis].start + element % length) * stride;
    element /= length;
    stride *= (uint64_t)tensor->dims[axis];
  }
  return place;
}

td_box td_box_cut(const td_bundle *bundle, size_t index, const td_range *ranges,
                  const int64_t *dims) {
  td_view tensor = td_bundle_view(bundle, index);
  td_box box = {.index = index, .ranges = ranges, .dims = dims};
  box.size = box.slice_size = td_dtype_size(tensor.dtype);
  bool is_in_one_piece = true;
  for (size_t axis = tensor.rank; axis-- > 0;) {
    box.size *= (uint64_t)dims[axis];
    if (is_in_one_piece) box.slice_size = box.size;
    is_in_one_piece &= dims[axis] == tensor.dims[axis];
  }
  box.slice_size = td_min(box.slice_size, box.size);
  if (box.size > 0) box.start = place_of(&tensor, ranges, 0);
  return box;
}

td_view td_box_view(const td_bundle *bundle, const td_box *box) {
  td_view view = td_bundle_view(bundle, box->index);
  if (box->tied_name) view.name = box->tied_name;
  if (box->ranges) view.dims = box->dims;
  view.size = box->size;
  view.data = NULL;
  return view;
}

td_region td_box_region(const td_bundle *bundle, const td_box *box) {
  td_view tensor = td_bundle_view(bundle, box->index);
  return (td_region){tensor.rank, tensor.dims, box->ranges};
}

void td_slices_init(td_slices *slices, const td_bundle *bundle, td_boxes boxes, uint64_t position) {
  TD_ASSERT(position <= boxes.size);
  *slices = (td_slices){.bundle = bundle, .boxes = boxes};
  while (slices->position < position)
    td_slices_skip(slices, position - slices->position);
}

// Moves past the boxes that have no data left, and gives the slice that comes next.
static td_slice peek(td_slices *self) {
  TD_ASSERT(td_slices_left(self) > 0);
  for (; self->box_offset == self->box.size; self->box_offset = 0)
    self->box = td_boxes_at(self->bundle, self->boxes, self->next_number++);
  const td_box *box = &self->box;
  uint64_t offset = self->box_offset;
  if (offset < box->slice_size)
    return (td_slice){box->index, box->start + offset, box->slice_size - offset};
  td_view tensor = td_bundle_view(self->bundle, box->index);
  if (tensor.dtype == TD_STRING)
    return (td_slice){box->index, box->text_start + offset - box->slice_size, box->size - offset};
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a box that has data has no empty slices.
  uint64_t left = box->slice_size - offset % box->slice_size;
  return (td_slice){box->index, place_of(&tensor, box->ranges, offset), left};
}

static uint64_t advance(td_slices *self, uint64_t size) {
  self->box_offset += size;
  self->position += size;
  return size;
}

td_slice td_slices_take(td_slices *slices, uint64_t limit) {
  td_slice slice = peek(slices);
  slice.size = advance(slices, td_min(slice.size, limit));
  return slice;
}

static bool follows(const td_bundle *bundle, td_slice last, td_slice next) {
  uint64_t end = last.offset + last.size;
  if (next.index == last.index) return next.offset == end;
  return next.index == last.index + 1 && next.offset == 0 &&
         end == td_box_whole(bundle, last.index).size;
}

td_slice td_slices_take_run(td_slices *slices, uint64_t limit) {
  td_slice run = td_slices_take(slices, limit);
  for (td_slice last = run; run.size < limit && td_slices_left(slices) > 0 &&
                            follows(slices->bundle, last, peek(slices));
       run.size += last.size)
    last = td_slices_take(slices, limit - run.size);
  return run;
}

uint64_t td_slices_skip(td_slices *slices, uint64_t limit) {
  peek(slices);
  return advance(slices, td_min(slices->box.size - slices->box_offset, limit));
}
