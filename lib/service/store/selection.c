#include "service/store/selection.h"

#include <inttypes.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "format/safetensors/stored.h"
#include "tensor/lengths.h"
#include "tensor/view.h"

enum { MAX_STRING_CUTS = 64 }; // In one request. Each has to read its tensor's table of lengths.

struct selection {
  td_call *call;
  const td_bundle *bundle;
  td_access action;
  size_t string_cuts;
  uint8_t *block; // For reading tables of lengths.
};

// A string tensor's table of lengths, which is read a block at a time.
struct table {
  const td_bundle *bundle;
  size_t index;
  td_lengths lengths;
  uint8_t *block;
  td_span unread;
};

static td_code walk_to(struct table *table, uint64_t element, td_error *error) {
  td_lengths *lengths = &table->lengths;
  while (lengths->passed < element) {
    if (table->unread.size == 0) {
      table->unread =
          (td_span){table->block, td_min(lengths->size - lengths->table_size, TD_BLOCK_SIZE)};
      TD_TRY(td_bundle_read(table->bundle, table->index, lengths->table_size, table->block,
                            table->unread.size, error));
    }
    if (td_lengths_take(lengths, element, &table->unread, NULL))
      return td_fail(error, TD_DATA_LOSS, "the table of lengths does not add up");
  }
  return TD_OK;
}

// Finds where the lengths and the text of a box's strings lie.
static td_code locate_strings(struct selection *self, const td_view *view, td_box *box) {
  td_call *call = self->call;
  if (!call->may_block) return TD_WOULD_BLOCK;
  if (!self->block) self->block = td_call_allocate(call, TD_BLOCK_SIZE, 1);
  if (!self->block) return TD_RESOURCE_EXHAUSTED;
  struct table table = {self->bundle, box->index, .block = self->block};
  TD_TRY(td_lengths_init(&table.lengths, view, &call->error));
  uint64_t row = table.lengths.count ? table.lengths.count / (uint64_t)view->dims[0] : 0;
  td_range rows = box->ranges[0];
  TD_TRY(walk_to(&table, (uint64_t)rows.start * row, &call->error));
  td_lengths from = table.lengths;
  TD_TRY(walk_to(&table, (uint64_t)(rows.start + rows.length) * row, &call->error));
  td_lengths to = table.lengths;
  TD_TRY(walk_to(&table, table.lengths.count, &call->error));
  box->start = from.table_size;
  box->slice_size = to.table_size - from.table_size;
  box->text_start = table.lengths.table_size + from.text_size;
  box->size = box->slice_size + to.text_size - from.text_size;
  return TD_OK;
}

static td_code cut_strings(struct selection *self, const td_view *view, td_box *box) {
  td_error *error = &self->call->error;
  if (self->action == TD_TO_WRITE)
    return td_fail(error, TD_INVALID_ARGUMENT, "a tensor of strings can only be written whole");
  if (memcmp(box->dims + 1, view->dims + 1, (view->rank - 1) * sizeof *view->dims) != 0)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a tensor of strings can be cut only along its first axis");
  if (++self->string_cuts > MAX_STRING_CUTS)
    return td_fail(error, TD_INVALID_ARGUMENT, "a request may cut at most %d boxes of strings",
                   MAX_STRING_CUTS);
  return locate_strings(self, view, box);
}

// Cuts a whole tensor's box down to the given ranges of its first `count` axes.
static td_code cut(struct selection *self, const int64_t *begins, const int64_t *ends, size_t count,
                   td_box *box) {
  td_call *call = self->call;
  td_view view = td_bundle_view(self->bundle, box->index);
  if (count == 0) return TD_OK;
  if (count > view.rank)
    return td_fail(&call->error, TD_OUT_OF_RANGE, "%s has no axis %zu",
                   td_view_type_text(&view).text, view.rank);
  td_range *ranges = td_call_allocate(call, view.rank, sizeof *ranges);
  int64_t *dims = td_call_allocate(call, view.rank, sizeof *dims);
  if (!ranges || !dims) return TD_RESOURCE_EXHAUSTED;
  for (size_t axis = 0; axis < view.rank; axis++) {
    int64_t begin = axis < count ? begins[axis] : 0;
    int64_t end = axis < count && ends[axis] != -1 ? ends[axis] : view.dims[axis];
    if (begin < 0 || begin > end || end > view.dims[axis])
      return td_fail(&call->error, TD_OUT_OF_RANGE,
                     "%s has no range %" PRId64 ":%" PRId64 " along axis %zu",
                     td_view_type_text(&view).text, begin, end, axis);
    ranges[axis] = (td_range){begin, end - begin};
    dims[axis] = end - begin;
  }
  if (memcmp(dims, view.dims, view.rank * sizeof *dims) == 0) return TD_OK;
  const char *tied_name = box->tied_name;
  *box = td_box_cut(self->bundle, box->index, ranges, dims);
  box->tied_name = tied_name;
  return view.dtype == TD_STRING ? cut_strings(self, &view, box) : TD_OK;
}

static td_code find_tensor(struct selection *self, ProtobufCBinaryData key, td_box *out_box) {
  const char *text;
  size_t index;
  TD_TRY(td_call_text(self->call, key, &text));
  TD_TRY(td_bundle_find(self->bundle, text, &index, &self->call->error));
  *out_box = td_box_whole(self->bundle, index);
  // A draft keeps its boxes for longer than the call keeps this text.
  if (self->action == TD_TO_READ && td_bundle_find_tied(self->bundle, text, &index))
    out_box->tied_name = text;
  return TD_OK;
}

static td_code read_box(struct selection *self, const Tensord__V1__Box *message, td_box *out_box) {
  td_call *call = self->call;
  TD_TRY(td_call_check_known(call, &message->base));
  if (message->n_begin != message->n_end)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a box has %zu beginnings but %zu ends",
                   message->n_begin, message->n_end);
  TD_TRY(find_tensor(self, message->tensor, out_box));
  td_code code = cut(self, message->begin, message->end, message->n_begin, out_box);
  if (!td_is_failure(code)) return code;
  const char *name = td_bundle_view(self->bundle, out_box->index).name;
  return td_wrap(&call->error, code, "the box of %s", td_tensor_label(name, out_box->index).text);
}

// Reads `count` boxes: those in `messages` or, if that is NULL, the whole tensors with these keys.
static td_code read_boxes(struct selection *self, Tensord__V1__Box *const *messages,
                          const ProtobufCBinaryData *keys, size_t count, td_boxes *out_boxes) {
  *out_boxes = td_boxes_all(self->bundle);
  if (count == 0) return TD_OK;
  if (count > TD_MAX_TENSORS)
    return td_fail(&self->call->error, TD_INVALID_ARGUMENT,
                   "a request may name at most %d tensors or boxes", TD_MAX_TENSORS);
  td_box *items = td_call_allocate(self->call, count, sizeof *items);
  if (!items) return TD_RESOURCE_EXHAUSTED;
  *out_boxes = (td_boxes){items, count, 0};
  for (size_t i = 0; i < count; i++) {
    if (messages) TD_TRY(read_box(self, messages[i], &items[i]));
    if (keys) TD_TRY(find_tensor(self, keys[i], &items[i]));
    out_boxes->size += items[i].size;
  }
  return TD_OK;
}

static td_code choose_rows(struct selection *self, const Tensord__V1__Rows *rows, td_boxes *boxes) {
  td_call *call = self->call;
  TD_TRY(td_call_check_known(call, &rows->base));
  if (boxes->count != 1)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a range of rows needs one tensor, not %zu",
                   boxes->count);
  td_box *box = td_call_allocate(call, 1, sizeof *box);
  if (!box) return TD_RESOURCE_EXHAUSTED;
  *box = td_boxes_at(self->bundle, *boxes, 0);
  td_view view = td_bundle_view(self->bundle, box->index);
  td_code code = cut(self, &(int64_t){(int64_t)rows->begin}, &rows->end, 1, box);
  *boxes = (td_boxes){box, 1, box->size};
  if (code != TD_OUT_OF_RANGE) return code;
  uint64_t end = (uint64_t)(rows->end != -1 ? rows->end : view.rank ? view.dims[0] : 0);
  return td_fail(&call->error, code, "%s has no rows %" PRIu64 ":%" PRIu64,
                 td_view_type_text(&view).text, rows->begin, end);
}

TD_NOINLINE static td_code select_some(td_call *call, const td_bundle *bundle,
                                       const Tensord__V1__FetchRequest *request,
                                       td_boxes *out_boxes) {
  struct selection self = {.call = call, .bundle = bundle, .action = TD_TO_READ};
  if (request->n_boxes && (request->n_tensors || request->rows))
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "a request with boxes cannot also choose tensors or rows");
  if (request->n_boxes) return read_boxes(&self, request->boxes, NULL, request->n_boxes, out_boxes);
  TD_TRY(read_boxes(&self, NULL, request->tensors, request->n_tensors, out_boxes));
  return request->rows ? choose_rows(&self, request->rows, out_boxes) : TD_OK;
}

td_code td_select(td_call *call, const td_bundle *bundle, const Tensord__V1__FetchRequest *request,
                  td_boxes *out_boxes) {
  *out_boxes = td_boxes_all(bundle);
  bool wants_all = !request->n_boxes && !request->n_tensors && !request->rows;
  return wants_all ? TD_OK : select_some(call, bundle, request, out_boxes);
}

static td_code check_layout(td_call *call, const Tensord__V1__TensorInfo *info, td_view box) {
  td_view data = {NULL, (td_dtype)info->dtype, info->n_shape, info->shape, .size = info->size};
  TD_TRY(td_call_check_known(call, &info->base));
  TD_TRY(td_view_check(&data, &call->error));
  if (td_view_same_layout(&data, &box)) return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT,
                 "the data is %s of %" PRIu64 " bytes, unlike its box, which is %s of %" PRIu64,
                 td_view_type_text(&data).text, data.size, td_view_type_text(&box).text, box.size);
}

// Data of another dtype or shape may have its box's size, and would then be misread.
static td_code check_layouts(td_call *call, const td_bundle *bundle,
                             const Tensord__V1__SendHeader *header, td_boxes boxes) {
  if (header->n_tensors != boxes.count)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "the header has %zu tensors for %zu boxes",
                   header->n_tensors, boxes.count);
  for (size_t i = 0; i < boxes.count; i++) {
    td_box box = td_boxes_at(bundle, boxes, i);
    td_view view = td_box_view(bundle, &box);
    td_code code = check_layout(call, header->tensors[i], view);
    if (code) return td_wrap(&call->error, code, "%s", td_tensor_label(view.name, box.index).text);
  }
  return TD_OK;
}

td_code td_select_written(td_call *call, const td_bundle *bundle,
                          const Tensord__V1__SendHeader *header, td_boxes *out_boxes) {
  struct selection self = {.call = call, .bundle = bundle, .action = TD_TO_WRITE};
  TD_TRY(read_boxes(&self, header->boxes, NULL, header->n_boxes, out_boxes));
  bool describes_boxes = header->name.len == 0 && header->n_tensors > 0;
  return describes_boxes ? check_layouts(call, bundle, header, *out_boxes) : TD_OK;
}
