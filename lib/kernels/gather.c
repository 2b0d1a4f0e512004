// GatherV2. Its params are seen as [batch, outer, length, row], its indices as [batch, picks], and
// its output as [batch, outer, picks, row].
#include <inttypes.h>

#include "base/numbers.h"
#include "kernels/builtins.h"
#include "kernels/items.h"
#include "tensor/view.h"

enum { GRAIN = 256 << 10 }; // In bytes.

struct gather {
  td_view params;
  td_view indices;
  size_t axis;
  size_t batch_rank;
  uint64_t outer;
  uint64_t picks;
  uint64_t row_size;
  const uint8_t *from;
  uint8_t *to;
};

// The range is of the output's bytes, so it may begin and end inside a row.
static void gather_range(void *argument, uint64_t begin, uint64_t end) {
  const struct gather gather = *(const struct gather *)argument;
  uint64_t length = (uint64_t)gather.params.dims[gather.axis];
  uint64_t skipped = begin % gather.row_size;
  uint64_t pick = begin / gather.row_size % gather.picks;
  for (uint64_t table = begin / gather.row_size / gather.picks; begin < end; table++, pick = 0) {
    uint64_t first_pick = table / gather.outer * gather.picks;
    for (; pick < gather.picks && begin < end; pick++, skipped = 0) {
      uint64_t row = table * length + (uint64_t)td_view_index(&gather.indices, first_pick + pick);
      size_t size = td_min(gather.row_size - skipped, end - begin);
      memcpy(gather.to + begin, gather.from + row * gather.row_size + skipped, size);
      begin += size;
    }
  }
}

static td_code check_indices(td_kernel_context *context, const struct gather *gather) {
  int64_t length = gather->params.dims[gather->axis];
  uint64_t count = td_view_count(&gather->indices);
  for (uint64_t i = 0; i < count; i++) {
    TD_TRY(td_kernel_poll(context, i));
    int64_t index = td_view_index(&gather->indices, i);
    if (index < 0 || index >= length)
      return td_kernel_refuse(context,
                              "element %" PRIu64 " of indices is %" PRId64
                              ", which is not in [0, %" PRId64 ")",
                              i, index, length);
  }
  return TD_OK;
}

static td_code find_axes(td_kernel_context *context, struct gather *gather) {
  int64_t axis;
  TD_TRY(td_kernel_read_scalar(context, 2, "axis", &axis));
  TD_TRY(td_kernel_axis(context, axis, gather->params.rank, &gather->axis));
  int64_t given = td_kernel_value(context, "batch_dims").integer;
  int64_t rank = given < 0 ? given + (int64_t)gather->indices.rank : given;
  if (rank < 0 || (uint64_t)rank > td_min(gather->indices.rank, gather->axis))
    return td_kernel_refuse(context,
                            "batch_dims %" PRId64 " does not fit axis %zu and indices of shape %s",
                            given, gather->axis, td_view_shape_text(&gather->indices).text);
  gather->batch_rank = (size_t)rank;
  for (size_t i = 0; i < gather->batch_rank; i++) {
    if (gather->params.dims[i] != gather->indices.dims[i])
      return td_kernel_refuse(context, "params %s and indices %s differ in batch axis %zu",
                              td_view_shape_text(&gather->params).text,
                              td_view_shape_text(&gather->indices).text, i);
  }
  return TD_OK;
}

static td_code append_dims(td_kernel_context *context, td_shape *shape, const td_view *view,
                           size_t begin, size_t end) {
  for (size_t i = begin; i < end; i++)
    TD_TRY(td_kernel_insert_axis(context, shape, shape->rank, view->dims[i]));
  return TD_OK;
}

static td_code gather_rows(td_kernel_context *context, struct gather *gather,
                           const td_output *output) {
  const void *items;
  TD_TRY(check_indices(context, gather));
  TD_TRY(td_kernel_input_items(context, 0, &items));
  const td_view *params = &gather->params;
  size_t batch = gather->batch_rank;
  size_t inner = gather->axis + 1;
  gather->outer = td_dims_count(gather->axis - batch, params->dims + batch);
  gather->picks = td_dims_count(gather->indices.rank - batch, gather->indices.dims + batch);
  gather->row_size = td_dims_count(params->rank - inner, params->dims + inner) * output->item_size;
  gather->from = items;
  gather->to = output->items;
  return td_kernel_parallel_for(context, output->count * output->item_size, GRAIN, gather_range,
                                gather);
}

static td_code compute_gather(void *kernel, td_kernel_context *context) {
  (void)kernel;
  struct gather gather = {td_kernel_input(context, 0), .indices = td_kernel_input(context, 1)};
  TD_TRY(find_axes(context, &gather));
  td_shape shape = {0};
  TD_TRY(append_dims(context, &shape, &gather.params, 0, gather.axis));
  TD_TRY(append_dims(context, &shape, &gather.indices, gather.batch_rank, gather.indices.rank));
  TD_TRY(append_dims(context, &shape, &gather.params, gather.axis + 1, gather.params.rank));
  td_output output;
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  // As in TensorFlow, indices that pick nothing are not checked.
  if (output.count > 0) TD_TRY(gather_rows(context, &gather, &output));
  return td_output_end(context, &output);
}

const td_builtin td_gather_ops[] = {
    {"GatherV2", "params: Tparams; indices: Tindices; axis: Taxis", "output: Tparams",
     "batch_dims: int = 0; Tparams: type; Tindices: {int16, int32, int64}; Taxis: {int32, int64}",
     .compute = compute_gather},
    {0},
};
