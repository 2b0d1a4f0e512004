// OneHot, which marks the places that indices name, and Where, which finds the places of marks.
#include <inttypes.h>

#include "kernels/convert.h"
#include "kernels/items.h"
#include "kernels/loops.h"
#include "tensor/view.h"

enum { INDICES, DEPTH, ON_VALUE, OFF_VALUE };

static td_code read_value(td_kernel_context *context, size_t input, const char *name,
                          const void **out_item) {
  TD_TRY(td_kernel_check_scalar(context, input, name));
  return td_kernel_input_items(context, input, out_item);
}

// Seen from the new axis, the indices are a matrix, and each of its rows becomes `depth` rows.
static td_code mark(td_kernel_context *context, const td_output *output, size_t axis,
                    const void *item) {
  td_view indices = td_kernel_input(context, INDICES);
  uint64_t depth = (uint64_t)output->shape->dims[axis];
  uint64_t columns = td_dims_count(indices.rank - axis, indices.dims + axis);
  for (uint64_t i = 0, count = output->count / depth; i < count; i++) {
    TD_TRY(td_kernel_poll(context, i));
    uint64_t index = (uint64_t)td_view_index(&indices, i);
    if (index >= depth) continue;
    uint64_t place = (i / columns * depth + index) * columns + i % columns;
    memcpy((char *)output->items + place * output->item_size, item, output->item_size);
  }
  return TD_OK;
}

static td_code compute_one_hot(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view indices = td_kernel_input(context, INDICES);
  int64_t given = td_kernel_value(context, "axis").integer;
  if (given < -1 || given > (int64_t)indices.rank)
    return td_kernel_refuse(context, "axis %" PRId64 " is not in [-1, %zu]", given, indices.rank);
  size_t axis = given < 0 ? indices.rank : (size_t)given;
  int64_t depth;
  const void *on = NULL;
  const void *off = NULL;
  TD_TRY(td_kernel_read_scalar(context, DEPTH, "depth", &depth));
  TD_TRY(read_value(context, ON_VALUE, "on_value", &on));
  TD_TRY(read_value(context, OFF_VALUE, "off_value", &off));
  if (depth < 0)
    return td_kernel_refuse(context, "depth must not be negative, but is %" PRId64, depth);
  td_shape shape;
  td_shape_init(&shape, &indices);
  TD_TRY(td_kernel_insert_axis(context, &shape, axis, depth));
  td_output output;
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  TD_TRY(td_fill(context, off, output.items, output.item_size, output.count));
  if (output.count > 0) TD_TRY(mark(context, &output, axis, on));
  return td_output_end(context, &output);
}

// Gives the offsets from `first` of the elements that are not zero, and returns their count.
static size_t find_in_batch(const td_view *input, uint64_t first, size_t count,
                            uint16_t offsets[TD_CONVERT_BATCH]) {
  td_dtype part = input->dtype == TD_COMPLEX64    ? TD_FLOAT32
                  : input->dtype == TD_COMPLEX128 ? TD_FLOAT64
                                                  : input->dtype;
  size_t parts = part == input->dtype ? 1 : 2;
  double reals[2 * TD_CONVERT_BATCH];
  const char *data = (const char *)input->data + first * td_dtype_size(input->dtype);
  td_converter_of(part)->load_reals(data, reals, count * parts);
  size_t found = 0;
  for (size_t i = 0; i < count; i++) {
    offsets[found] = (uint16_t)i;
    found += (reals[i * parts] != 0) | (reals[i * parts + parts - 1] != 0);
  }
  return found;
}

static void write_coordinates(const td_view *input, uint64_t position, int64_t *row) {
  for (size_t axis = input->rank; axis-- > 0;) {
    uint64_t length = (uint64_t)input->dims[axis];
    row[axis] = (int64_t)(position % length);
    position /= length;
  }
}

// With no `rows` it only counts.
static td_code find(td_kernel_context *context, const td_view *input, int64_t *rows,
                    uint64_t *out_found) {
  *out_found = 0;
  uint16_t offsets[TD_CONVERT_BATCH];
  for (uint64_t first = 0, count = td_view_count(input); first < count; first += TD_CONVERT_BATCH) {
    TD_TRY(td_kernel_poll(context, first));
    size_t found = find_in_batch(input, first, td_min(count - first, TD_CONVERT_BATCH), offsets);
    for (size_t i = 0; rows && i < found; i++)
      write_coordinates(input, first + offsets[i], rows + (*out_found + i) * input->rank);
    *out_found += found;
  }
  return TD_OK;
}

static td_code compute_where(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view input = td_kernel_input(context, 0);
  uint64_t found;
  void *rows;
  TD_TRY(find(context, &input, NULL, &found));
  const int64_t dims[] = {(int64_t)found, (int64_t)input.rank};
  TD_TRY(td_kernel_allocate_output(context, 0, 2, dims, &rows));
  return found > 0 && input.rank > 0 ? find(context, &input, rows, &found) : TD_OK;
}

#define QUANTIZED_DTYPES                                                                           \
  (TD_DTYPE_BIT(TD_QINT8) | TD_DTYPE_BIT(TD_QUINT8) | TD_DTYPE_BIT(TD_QINT16) |                    \
   TD_DTYPE_BIT(TD_QUINT16) | TD_DTYPE_BIT(TD_QINT32))

const td_builtin td_mark_ops[] = {
    {"OneHot", "indices: TI; depth: int32; on_value: T; off_value: T", "output: T",
     "axis: int = -1; T: type; TI: {uint8, int8, int32, int64} = DT_INT64",
     .compute = compute_one_hot},
    {"Where", "input: T", "index: int64", "T: {numbertype, bool} = DT_BOOL",
     .compute = compute_where, .dtypes = ~QUANTIZED_DTYPES},
    {0},
};
