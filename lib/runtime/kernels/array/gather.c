// Gather, GatherV2 and ResourceGather. The params are seen as [batch, outer, length, row], the
// indices as [batch, picks], and the output as [batch, outer, picks, row].
#include <inttypes.h>

#include "base/numbers.h"
#include "runtime/kernels/builtins.h"
#include "runtime/kernels/state/access.h"
#include "runtime/kernels/support/items.h"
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

// The range counts the output's bytes, so it may begin and end inside a row.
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

static td_code find_axes(td_kernel_context *context, int64_t axis, int64_t given,
                         struct gather *gather) {
  TD_TRY(td_kernel_axis(context, axis, gather->params.rank, &gather->axis));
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
  TD_TRY(td_kernel_check_indices(context, &gather->indices, gather->params.dims[gather->axis]));
  TD_TRY(td_kernel_items(context, &gather->params, &items));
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

static td_code gather_from(td_kernel_context *context, td_view params, int64_t axis,
                           int64_t batch_dims) {
  struct gather gather = {params, .indices = td_kernel_input(context, 1)};
  TD_TRY(find_axes(context, axis, batch_dims, &gather));
  td_shape shape = {0};
  TD_TRY(append_dims(context, &shape, &gather.params, 0, gather.axis));
  TD_TRY(append_dims(context, &shape, &gather.indices, gather.batch_rank, gather.indices.rank));
  TD_TRY(append_dims(context, &shape, &gather.params, gather.axis + 1, gather.params.rank));
  td_output output;
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  // As in TensorFlow, the indices are not checked if the output is empty.
  if (output.count > 0) TD_TRY(gather_rows(context, &gather, &output));
  return td_output_end(context, &output);
}

static td_code compute_gather(void *kernel, td_kernel_context *context) {
  (void)kernel;
  return gather_from(context, td_kernel_input(context, 0), 0, 0);
}

static td_code compute_gather_v2(void *kernel, td_kernel_context *context) {
  (void)kernel;
  int64_t axis;
  TD_TRY(td_kernel_read_scalar(context, 2, "axis", &axis));
  return gather_from(context, td_kernel_input(context, 0), axis,
                     td_kernel_value(context, "batch_dims").integer);
}

// Gathers under the variable's lock. Retaining the value instead would make a concurrent update
// copy all of it.
static td_code gather_from_value(td_kernel_context *context, size_t input, td_tensor *value) {
  (void)input;
  int64_t batch_rank = td_kernel_value(context, "batch_dims").integer;
  if (batch_rank < 0)
    return td_kernel_refuse(context, "batch_dims is %" PRId64 ", but must not be negative",
                            batch_rank);
  return gather_from(context, td_tensor_view(value), batch_rank, batch_rank);
}

static td_code compute_resource_gather(void *kernel, td_kernel_context *context) {
  (void)kernel;
  return td_kernel_read_variable(context, 0, td_kernel_output_dtype(context, 0), gather_from_value);
}

const td_builtin td_gather_ops[] = {
    {"Gather", "params: Tparams; indices: Tindices", "output: Tparams",
     "validate_indices: bool = true; Tparams: type; Tindices: {int32, int64}",
     .compute = compute_gather},
    {"GatherV2", "params: Tparams; indices: Tindices; axis: Taxis", "output: Tparams",
     "batch_dims: int = 0; Tparams: type; Tindices: {int16, int32, int64}; Taxis: {int32, int64}",
     .compute = compute_gather_v2},
    {"ResourceGather", "resource: resource; indices: Tindices", "output: dtype",
     "batch_dims: int = 0; validate_indices: bool = true; dtype: type; Tindices: {int32, int64}",
     .compute = compute_resource_gather, .is_stateful = true},
    {0},
};
