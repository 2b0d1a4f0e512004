// The ops that keep every element of a tensor, and reorder, repeat or pad the elements.
#include <inttypes.h>

#include "base/numbers.h"
#include "runtime/kernels/builtins.h"
#include "runtime/kernels/support/items.h"
#include "tensor/view.h"

// Reads one entry of a list of the first input's axes, and marks that axis. None may come twice.
static td_code take_axis(td_kernel_context *context, const char *name, const td_shape *axes,
                         size_t index, bool is_taken[TD_MAX_RANK], size_t *out_axis) {
  TD_TRY(td_kernel_axis(context, axes->dims[index], td_kernel_input(context, 0).rank, out_axis));
  if (is_taken[*out_axis])
    return td_kernel_refuse(context, "%s %s has axis %zu twice", name, td_shape_text(axes).text,
                            *out_axis);
  is_taken[*out_axis] = true;
  return TD_OK;
}

static td_code compute_transpose(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view input = td_kernel_input(context, 0);
  td_shape perm;
  TD_TRY(td_kernel_read_per_axis(context, 1, "perm", &perm));
  uint64_t strides[TD_MAX_RANK];
  td_dims_strides(input.rank, input.dims, strides);

  bool is_taken[TD_MAX_RANK] = {0};
  td_shape shape = {.rank = input.rank};
  td_copy_plan copy = {0};
  for (size_t i = input.rank; i-- > 0;) {
    size_t axis;
    TD_TRY(take_axis(context, "perm", &perm, i, is_taken, &axis));
    shape.dims[i] = input.dims[axis];
    td_copy_add_dense_axis(&copy, (uint64_t)input.dims[axis], strides[axis]);
  }
  return td_kernel_rearrange(context, &shape, &copy);
}

static td_code compute_reverse(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view input = td_kernel_input(context, 0);
  td_shape axes;
  TD_TRY(td_kernel_read_vector(context, 1, "axis", &axes));
  bool is_reversed[TD_MAX_RANK] = {0};
  for (size_t i = 0; i < axes.rank; i++)
    TD_TRY(take_axis(context, "axis", &axes, i, is_reversed, &(size_t){0}));
  td_shape shape = {.rank = input.rank};
  td_copy_plan copy = {0};
  uint64_t stride = 1;
  for (size_t i = input.rank; i-- > 0;) {
    uint64_t length = (uint64_t)(shape.dims[i] = input.dims[i]);
    td_copy_add_dense_axis(&copy, length, is_reversed[i] ? -stride : stride);
    if (is_reversed[i]) copy.from += (length - 1) * stride;
    stride *= length;
  }
  return td_kernel_rearrange(context, &shape, &copy);
}

static td_code compute_tile(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view input = td_kernel_input(context, 0);
  td_shape multiples;
  TD_TRY(td_kernel_read_per_axis(context, 1, "multiples", &multiples));
  td_shape shape = {.rank = input.rank};
  td_copy_plan copy = {0};
  uint64_t stride = 1;
  for (size_t i = input.rank; i-- > 0;) {
    if (multiples.dims[i] < 0)
      return td_kernel_refuse(context, "multiples %s has a negative number",
                              td_shape_text(&multiples).text);
    uint64_t length = (uint64_t)input.dims[i];
    uint64_t times = (uint64_t)multiples.dims[i];
    TD_TRY(td_kernel_set_dim(context, &shape, i, td_multiply(length, times)));
    td_copy_add_dense_axis(&copy, length, stride);
    td_copy_add_dense_axis(&copy, times, 0);
    stride *= length;
  }
  return td_kernel_rearrange(context, &shape, &copy);
}

static td_code compute_broadcast_to(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view input = td_kernel_input(context, 0);
  td_shape shape;
  TD_TRY(td_kernel_read_vector(context, 1, "shape", &shape));
  bool fits = input.rank <= shape.rank;
  for (size_t i = 0; fits && i < input.rank; i++)
    fits = input.dims[i] == 1 || input.dims[i] == shape.dims[shape.rank - input.rank + i];
  if (!fits)
    return td_kernel_refuse(context, "shape %s cannot be broadcast to %s",
                            td_view_shape_text(&input).text, td_shape_text(&shape).text);
  td_copy_plan copy;
  td_copy_init_broadcast(&copy, &input, &shape);
  return td_kernel_rearrange(context, &shape, &copy);
}

// A part of Pad's output.
struct box {
  uint64_t starts[TD_MAX_RANK];
  uint64_t lengths[TD_MAX_RANK];
};

// Fills the box with the items in row-major order, or with zeros if `items` is NULL.
static td_code fill_box(td_kernel_context *context, const td_output *output, const struct box *box,
                        const void *items) {
  td_copy_plan copy = {0};
  uint64_t from_stride = items ? 1 : 0;
  uint64_t to_stride = 1;
  for (size_t i = output->shape->rank; i-- > 0;) {
    td_copy_add_axis(&copy, box->lengths[i], from_stride, to_stride);
    copy.to += box->starts[i] * to_stride;
    from_stride *= box->lengths[i];
    to_stride *= (uint64_t)output->shape->dims[i];
  }
  return td_copy_run(context, &copy, items ? items : td_zero_item, output->items,
                     output->item_size);
}

// Zeroes both ends of each axis in turn, shrinking the box until it is the input's place in the
// output.
static td_code pad(td_kernel_context *context, const td_view *input, const td_view *paddings,
                   const td_output *output) {
  struct box box = {0};
  for (size_t i = 0; i < input->rank; i++)
    box.lengths[i] = (uint64_t)output->shape->dims[i];
  for (size_t i = 0; i < input->rank; i++) {
    uint64_t before = (uint64_t)td_view_index(paddings, 2 * i);
    box.lengths[i] = before;
    TD_TRY(fill_box(context, output, &box, NULL));
    box.starts[i] = before + (uint64_t)input->dims[i];
    box.lengths[i] = (uint64_t)td_view_index(paddings, 2 * i + 1);
    TD_TRY(fill_box(context, output, &box, NULL));
    box.starts[i] = before;
    box.lengths[i] = (uint64_t)input->dims[i];
  }
  const void *items;
  TD_TRY(td_kernel_input_items(context, 0, &items));
  return fill_box(context, output, &box, items);
}

static td_code compute_pad(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view input = td_kernel_input(context, 0);
  td_view paddings = td_kernel_input(context, 1);
  if (paddings.rank != 2 || paddings.dims[0] != (int64_t)input.rank || paddings.dims[1] != 2)
    return td_kernel_refuse(context, "paddings must have shape [%zu,2], but has shape %s",
                            input.rank, td_view_shape_text(&paddings).text);
  td_shape shape = {.rank = input.rank};
  for (size_t i = 0; i < input.rank; i++) {
    int64_t before = td_view_index(&paddings, 2 * i);
    int64_t after = td_view_index(&paddings, 2 * i + 1);
    if (before < 0 || after < 0)
      return td_kernel_refuse(context, "axis %zu has a negative padding: [%" PRId64 ",%" PRId64 "]",
                              i, before, after);
    uint64_t length = td_add((uint64_t)before + (uint64_t)after, (uint64_t)input.dims[i]);
    TD_TRY(td_kernel_set_dim(context, &shape, i, length));
  }
  if (td_dims_count(shape.rank, shape.dims) == td_view_count(&input))
    return td_kernel_reshape_output(context, 0, 0, shape.rank, shape.dims);
  td_output output;
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  TD_TRY(pad(context, &input, &paddings, &output));
  return td_output_end(context, &output);
}

const td_builtin td_arrange_ops[] = {
    {"Transpose", "x: T; perm: Tperm", "y: T", "T: type; Tperm: " TD_INDEX_TYPE,
     .compute = compute_transpose},
    {"ReverseV2", "tensor: T; axis: Tidx", "output: T",
     "Tidx: " TD_INDEX_TYPE "; T: {uint8, int8, uint16, int16, int32, uint32, int64, uint64, bool, "
     "bfloat16, half, float, double, complex64, complex128, string}",
     .compute = compute_reverse},
    {"Tile", "input: T; multiples: Tmultiples", "output: T", "T: type; Tmultiples: " TD_INDEX_TYPE,
     .compute = compute_tile},
    {"BroadcastTo", "input: T; shape: Tidx", "output: T", "T: type; Tidx: " TD_INDEX_TYPE,
     .compute = compute_broadcast_to},
    {"Pad", "input: T; paddings: Tpaddings", "output: T", "T: type; Tpaddings: " TD_INDEX_TYPE,
     .compute = compute_pad},
    {0},
};
