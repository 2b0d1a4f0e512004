#include "service/selection.h"

#include <inttypes.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "format/stored.h"
#include "tensor/lengths.h"
#include "tensor/view.h"

td_slice td_selection_slice(const td_selection *selection, size_t number) {
  if (selection->dims) return selection->rows[number];
  size_t index = selection->chosen ? selection->chosen[number] : number;
  return (td_slice){index, 0, td_bundle_view(selection->bundle, index).size};
}

td_view td_selection_view(const td_selection *selection, size_t place) {
  td_view view = td_bundle_view(selection->bundle, td_selection_slice(selection, place).index);
  if (!selection->dims) return view;
  view.dims = selection->dims;
  view.size = selection->size;
  return view;
}

static td_code choose_tensors(td_selection *selection, td_call *call,
                              const ProtobufCBinaryData *keys, size_t count) {
  if (count > TD_MAX_TENSORS)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a request may name at most %d tensors",
                   TD_MAX_TENSORS);
  uint32_t *chosen = td_call_allocate(call, count, sizeof *chosen);
  if (!chosen) return TD_RESOURCE_EXHAUSTED;
  selection->chosen = chosen;
  selection->count = count;
  selection->size = 0;
  for (size_t i = 0; i < count; i++) {
    const char *key;
    size_t index;
    TD_TRY(td_call_text(call, keys[i], &key));
    TD_TRY(td_bundle_find(selection->bundle, key, &index, &call->error));
    chosen[i] = (uint32_t)index;
    selection->size += td_bundle_view(selection->bundle, index).size;
  }
  return TD_OK;
}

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

// Finds the lengths and the text of the elements from `first` up to `end`.
static td_code slice_strings(td_selection *selection, td_call *call, const td_view *view,
                             uint64_t first, uint64_t end) {
  if (!call->may_block) return TD_WOULD_BLOCK;
  size_t index = selection->rows[0].index;
  struct table table = {selection->bundle, index,
                        .block = td_call_allocate(call, td_min(view->size, TD_BLOCK_SIZE), 1)};
  if (!table.block) return TD_RESOURCE_EXHAUSTED;
  TD_TRY(td_lengths_init(&table.lengths, view, &call->error));
  TD_TRY(walk_to(&table, first, &call->error));
  td_lengths from = table.lengths;
  TD_TRY(walk_to(&table, end, &call->error));
  td_lengths to = table.lengths;
  TD_TRY(walk_to(&table, table.lengths.count, &call->error));
  selection->rows[0] = (td_slice){index, from.table_size, to.table_size - from.table_size};
  selection->rows[1] =
      (td_slice){index, table.lengths.table_size + from.text_size, to.text_size - from.text_size};
  return TD_OK;
}

static td_code choose_rows(td_selection *selection, td_call *call, const Tensord__V1__Rows *rows) {
  TD_TRY(td_call_check_known(call, &rows->base));
  if (selection->count != 1)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a range of rows needs one tensor, not %zu",
                   selection->count);
  td_view view = td_selection_view(selection, 0);
  uint64_t length = view.rank ? (uint64_t)view.dims[0] : 0;
  uint64_t end = rows->end == -1 ? length : (uint64_t)rows->end;
  if (view.rank == 0 || rows->begin > end || end > length)
    return td_fail(&call->error, TD_OUT_OF_RANGE, "%s has no rows %" PRIu64 ":%" PRIu64,
                   td_view_type_text(&view).text, rows->begin, end);

  uint64_t count;
  uint64_t least_size;
  TD_TRY(td_view_measure(&view, &count, &least_size, &call->error));
  uint64_t row = count ? count / length : 0;
  size_t index = td_selection_slice(selection, 0).index;
  size_t item_size = td_dtype_size(view.dtype);
  selection->rows[0] =
      (td_slice){index, rows->begin * row * item_size, (end - rows->begin) * row * item_size};
  selection->rows[1] = (td_slice){.index = index};
  if (view.dtype == TD_STRING)
    TD_TRY(slice_strings(selection, call, &view, rows->begin * row, end * row));

  int64_t *dims = td_arena_copy(&call->arena, view.dims, view.rank * sizeof *dims, &call->error);
  if (!dims) return TD_RESOURCE_EXHAUSTED;
  dims[0] = (int64_t)(end - rows->begin);
  selection->dims = dims;
  selection->size = selection->rows[0].size + selection->rows[1].size;
  return TD_OK;
}

td_code td_select(td_selection *selection, td_call *call,
                  const Tensord__V1__FetchRequest *request) {
  selection->count = selection->bundle->count;
  selection->size = selection->bundle->size;
  if (request->n_tensors)
    TD_TRY(choose_tensors(selection, call, request->tensors, request->n_tensors));
  return request->rows ? choose_rows(selection, call, request->rows) : TD_OK;
}
