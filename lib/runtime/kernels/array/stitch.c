// DynamicStitch, whose inputs are N tensors of indices and then N tensors with a row for each
// index.
#include <inttypes.h>

#include "runtime/kernels/builtins.h"
#include "runtime/kernels/support/items.h"

// Gives the shape of one row of a part's data.
static td_code find_row(td_kernel_context *context, size_t part, td_view *out_row) {
  td_view indices = td_kernel_input(context, part);
  td_view data = td_kernel_input(context, td_kernel_input_count(context) / 2 + part);
  if (indices.rank > data.rank ||
      !td_view_same_shape(&indices, &(td_view){.rank = indices.rank, .dims = data.dims}))
    return td_kernel_refuse(context, "the shape of data %zu, %s, must start with its indices' %s",
                            part, td_view_shape_text(&data).text,
                            td_view_shape_text(&indices).text);
  *out_row = (td_view){.rank = data.rank - indices.rank};
  if (out_row->rank > 0) out_row->dims = data.dims + indices.rank;
  return TD_OK;
}

// Raises `*rows` to cover the part's indices.
static td_code count_rows(td_kernel_context *context, size_t part, int64_t *rows) {
  td_view indices = td_kernel_input(context, part);
  for (uint64_t i = 0, count = td_view_count(&indices); i < count; i++) {
    TD_TRY(td_kernel_poll(context, i));
    int64_t index = td_view_index(&indices, i);
    if (index < 0)
      return td_kernel_refuse(context, "element %" PRIu64 " of indices %zu is negative: %" PRId64,
                              i, part, index);
    if (index >= *rows) *rows = index + 1;
  }
  return TD_OK;
}

static td_code find_shape(td_kernel_context *context, size_t parts, td_shape *out_shape) {
  td_view first;
  int64_t rows = 0;
  TD_TRY(find_row(context, 0, &first));
  for (size_t part = 0; part < parts; part++) {
    td_view row;
    TD_TRY(find_row(context, part, &row));
    if (!td_view_same_shape(&row, &first))
      return td_kernel_refuse(context, "a row of data %zu has shape %s, but one of data 0 has %s",
                              part, td_view_shape_text(&row).text, td_view_shape_text(&first).text);
    TD_TRY(count_rows(context, part, &rows));
  }
  td_shape_init(out_shape, &first);
  return td_kernel_insert_axis(context, out_shape, 0, rows);
}

static td_code place_rows(td_kernel_context *context, size_t part, const td_output *output) {
  td_view indices = td_kernel_input(context, part);
  const void *items;
  TD_TRY(td_kernel_input_items(context, td_kernel_input_count(context) / 2 + part, &items));
  uint64_t row_size = output->count / (uint64_t)output->shape->dims[0] * output->item_size;
  for (uint64_t i = 0, count = td_view_count(&indices); i < count; i++) {
    TD_TRY(td_kernel_poll(context, i));
    memcpy((char *)output->items + (uint64_t)td_view_index(&indices, i) * row_size,
           (const char *)items + i * row_size, row_size);
  }
  return TD_OK;
}

// Of equal indices the last wins, and a row that no index names is zero.
static td_code compute_stitch(void *kernel, td_kernel_context *context) {
  (void)kernel;
  size_t parts = td_kernel_input_count(context) / 2;
  td_shape shape;
  td_output output;
  TD_TRY(find_shape(context, parts, &shape));
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  TD_TRY(td_fill(context, td_zero_item, output.items, output.item_size, output.count));
  for (size_t part = 0; part < parts && output.count > 0; part++)
    TD_TRY(place_rows(context, part, &output));
  return td_output_end(context, &output);
}

const td_builtin td_stitch_ops[] = {
    {"DynamicStitch", "indices: N * int32; data: N * T", "merged: T", "N: int >= 1; T: type",
     .compute = compute_stitch},
    {0},
};
