// The ops that move blocks of an image's pixels into its channels or into the batch, and back. Each
// is the reverse of another, so a pair shares its plan of the copy.
#include <inttypes.h>

#include "runtime/kernels/nn/window.h"
#include "runtime/kernels/support/items.h"

// SpaceToDepth and DepthToSpace

// Plans the copy from the spread image to the deep one, whose dims are given.
static void plan_to_depth(const int64_t *deep, uint64_t side, td_copy_plan *out_copy) {
  uint64_t run = (uint64_t)deep[TD_CHANNELS] / side; // One row of a block.
  uint64_t line = run * (uint64_t)deep[TD_WIDTH];
  *out_copy = (td_copy_plan){0};
  td_copy_add_dense_axis(out_copy, run, 1);
  td_copy_add_dense_axis(out_copy, side, line);
  td_copy_add_dense_axis(out_copy, (uint64_t)deep[TD_WIDTH], run);
  td_copy_add_dense_axis(out_copy, td_dims_count(2, deep), line * side);
}

static td_code read_image(td_kernel_context *context, td_shape *out_shape, int64_t *out_side) {
  td_view input = td_kernel_input(context, 0);
  if (!td_kernel_attr_is(context, "data_format", "NHWC"))
    return td_kernel_fail(context, TD_UNIMPLEMENTED, "on a CPU, data_format must be NHWC");
  if (input.rank != TD_IMAGE_RANK)
    return td_kernel_refuse(context, "the input must have rank 4, but has shape %s",
                            td_view_shape_text(&input).text);
  td_shape_init(out_shape, &input);
  *out_side = td_kernel_value(context, "block_size").integer;
  if (*out_side <= INT32_MAX) return TD_OK;
  return td_kernel_refuse(context, "block_size is %" PRId64 ", but must be at most %d", *out_side,
                          INT32_MAX);
}

static td_code divide_axis(td_kernel_context *context, td_shape *shape, size_t axis, int64_t by) {
  if (shape->dims[axis] % by != 0)
    return td_kernel_refuse(
        context, "axis %zu has length %" PRId64 ", which blocks of %" PRId64 " do not divide", axis,
        shape->dims[axis], by);
  shape->dims[axis] /= by;
  return TD_OK;
}

static td_code multiply_axis(td_kernel_context *context, td_shape *shape, size_t axis, int64_t by) {
  return td_kernel_set_dim(context, shape, axis,
                           td_multiply((uint64_t)shape->dims[axis], (uint64_t)by));
}

static td_code compute_space_to_depth(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_shape shape;
  int64_t side;
  TD_TRY(read_image(context, &shape, &side));
  TD_TRY(divide_axis(context, &shape, TD_HEIGHT, side));
  TD_TRY(divide_axis(context, &shape, TD_WIDTH, side));
  TD_TRY(multiply_axis(context, &shape, TD_CHANNELS, side * side));
  td_copy_plan copy;
  plan_to_depth(shape.dims, (uint64_t)side, &copy);
  return td_kernel_rearrange(context, &shape, &copy);
}

static td_code compute_depth_to_space(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_shape shape;
  int64_t side;
  TD_TRY(read_image(context, &shape, &side));
  td_copy_plan copy;
  plan_to_depth(shape.dims, (uint64_t)side, &copy);
  td_copy_reverse(&copy);
  TD_TRY(divide_axis(context, &shape, TD_CHANNELS, side * side));
  TD_TRY(multiply_axis(context, &shape, TD_HEIGHT, side));
  TD_TRY(multiply_axis(context, &shape, TD_WIDTH, side));
  const void *items;
  TD_TRY(td_kernel_input_items(context, 0, &items));
  return td_output_copy(context, 0, &shape, &copy, items);
}

// SpaceToBatchND and BatchToSpaceND
//
// Both go between three tensors: the plain one, that one padded, and the batched one, which has the
// padded one's elements in another order.

typedef struct batching {
  td_shape block;  // A side for each spatial axis. Those are the axes from 1 on.
  td_view margins; // The paddings or crops: two for each spatial axis.
  td_shape plain, padded, batched;
} batching;

static uint64_t margin(const batching *self, size_t axis, bool is_after) {
  if (axis == 0 || axis > self->block.rank) return 0;
  return (uint64_t)td_view_index(&self->margins, 2 * (axis - 1) + is_after);
}

static td_code read_blocks(td_kernel_context *context, const char *name, batching *self) {
  td_view input = td_kernel_input(context, 0);
  const td_view *margins = &self->margins;
  TD_TRY(td_kernel_read_vector(context, 1, "block_shape", &self->block));
  size_t count = self->block.rank;
  self->margins = td_kernel_input(context, 2);
  if (input.rank <= count)
    return td_kernel_refuse(context, "the input needs a batch and %zu more axes, but has shape %s",
                            count, td_view_shape_text(&input).text);
  if (margins->rank != 2 || margins->dims[0] != (int64_t)count || margins->dims[1] != 2)
    return td_kernel_refuse(context, "%s must have shape [%zu,2], but has shape %s", name, count,
                            td_view_shape_text(margins).text);
  for (size_t i = 0; i < count; i++) {
    if (self->block.dims[i] < 1)
      return td_kernel_refuse(context, "block_shape must be positive, but is %s",
                              td_shape_text(&self->block).text);
    if (td_view_index(margins, 2 * i) < 0 || td_view_index(margins, 2 * i + 1) < 0)
      return td_kernel_refuse(context, "%s has a negative number for axis %zu", name, i + 1);
  }
  td_shape_init(&self->plain, &input);
  self->padded = self->batched = self->plain;
  return TD_OK;
}

// Plans the copy from the plain tensor to its place in the padded one.
static void plan_padding(const batching *self, td_copy_plan *out_copy) {
  *out_copy = (td_copy_plan){0};
  uint64_t from = 1;
  uint64_t to = 1;
  for (size_t axis = self->plain.rank; axis-- > 0;) {
    td_copy_add_axis(out_copy, (uint64_t)self->plain.dims[axis], from, to);
    out_copy->to += margin(self, axis, false) * to;
    from *= (uint64_t)self->plain.dims[axis];
    to *= (uint64_t)self->padded.dims[axis];
  }
}

// Plans the copy from the padded tensor to the batched one, where the place within a block comes
// ahead of the batch.
static void plan_batching(const batching *self, td_copy_plan *out_copy) {
  uint64_t strides[TD_MAX_RANK];
  td_dims_strides(self->padded.rank, self->padded.dims, strides);
  *out_copy = (td_copy_plan){0};
  for (size_t axis = self->padded.rank; axis-- > 1;) {
    uint64_t side = axis <= self->block.rank ? (uint64_t)self->block.dims[axis - 1] : 1;
    td_copy_add_dense_axis(out_copy, (uint64_t)self->batched.dims[axis], strides[axis] * side);
  }
  td_copy_add_dense_axis(out_copy, (uint64_t)self->padded.dims[0], strides[0]);
  for (size_t i = self->block.rank; i-- > 0;)
    td_copy_add_dense_axis(out_copy, (uint64_t)self->block.dims[i], strides[i + 1]);
}

// Makes the output by the two copies in turn, or by `moving` alone if there are no margins.
static td_code copy_twice(td_kernel_context *context, const batching *self, bool is_to_batch) {
  td_copy_plan padding;
  td_copy_plan moving;
  plan_padding(self, &padding);
  plan_batching(self, &moving);
  if (!is_to_batch) {
    td_copy_reverse(&padding);
    td_copy_reverse(&moving);
  }
  const td_shape *shape = is_to_batch ? &self->batched : &self->plain;
  const void *items;
  TD_TRY(td_kernel_input_items(context, 0, &items));
  uint64_t count = td_dims_count(self->padded.rank, self->padded.dims);
  if (count == td_dims_count(self->plain.rank, self->plain.dims))
    return td_output_copy(context, 0, shape, &moving, items);
  size_t item_size = td_item_size(td_kernel_output_dtype(context, 0));
  void *padded = td_kernel_scratch(context, count, item_size);
  if (!padded) return TD_RESOURCE_EXHAUSTED;
  if (is_to_batch) TD_TRY(td_fill(context, td_zero_item, padded, item_size, count));
  TD_TRY(td_copy_run(context, is_to_batch ? &padding : &moving, items, padded, item_size));
  return td_output_copy(context, 0, shape, is_to_batch ? &moving : &padding, padded);
}

static td_code compute_space_to_batch(void *kernel, td_kernel_context *context) {
  (void)kernel;
  batching self;
  TD_TRY(read_blocks(context, "paddings", &self));
  for (size_t axis = 1; axis <= self.block.rank; axis++) {
    uint64_t margins = margin(&self, axis, false) + margin(&self, axis, true);
    TD_TRY(td_kernel_set_dim(context, &self.padded, axis,
                             td_add((uint64_t)self.plain.dims[axis], margins)));
    self.batched.dims[axis] = self.padded.dims[axis];
    TD_TRY(divide_axis(context, &self.batched, axis, self.block.dims[axis - 1]));
    TD_TRY(multiply_axis(context, &self.batched, 0, self.block.dims[axis - 1]));
  }
  return copy_twice(context, &self, true);
}

static td_code compute_batch_to_space(void *kernel, td_kernel_context *context) {
  (void)kernel;
  batching self;
  TD_TRY(read_blocks(context, "crops", &self));
  uint64_t places = td_dims_count(self.block.rank, self.block.dims);
  TD_TRY(divide_axis(context, &self.padded, 0, (int64_t)td_min(places, INT64_MAX)));
  self.plain.dims[0] = self.padded.dims[0];
  for (size_t axis = 1; axis <= self.block.rank; axis++) {
    uint64_t margins = margin(&self, axis, false) + margin(&self, axis, true);
    TD_TRY(multiply_axis(context, &self.padded, axis, self.block.dims[axis - 1]));
    if (margins > (uint64_t)self.padded.dims[axis])
      return td_kernel_refuse(context, "crops take %" PRIu64 " from axis %zu, which has %" PRId64,
                              margins, axis, self.padded.dims[axis]);
    self.plain.dims[axis] = self.padded.dims[axis] - (int64_t)margins;
  }
  return copy_twice(context, &self, false);
}

#define BY_DEPTH                                                                                   \
  "input: T", "output: T",                                                                         \
      "T: type; block_size: int >= 2; data_format: {'NHWC', 'NCHW', 'NCHW_VECT_C'} = 'NHWC'"
#define BY_BATCH(margins)                                                                          \
  "input: T; block_shape: Tblock_shape; " margins ": T" margins, "output: T",                      \
      "T: type; Tblock_shape: " TD_INDEX_TYPE "; T" margins ": " TD_INDEX_TYPE

const td_builtin td_block_ops[] = {
    {"SpaceToDepth", BY_DEPTH, .compute = compute_space_to_depth},
    {"DepthToSpace", BY_DEPTH, .compute = compute_depth_to_space},
    {"SpaceToBatchND", BY_BATCH("paddings"), .compute = compute_space_to_batch},
    {"BatchToSpaceND", BY_BATCH("crops"), .compute = compute_batch_to_space},
    {0},
};
