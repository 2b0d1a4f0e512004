// The ops whose indices are tuples along their last axis. A tuple has a number for each of a
// tensor's first axes, and so selects a row: the elements that the remaining axes span.
#include <inttypes.h>

#include "runtime/kernels/array/scatter.h"
#include "runtime/kernels/math/binary.h"
#include "runtime/kernels/state/access.h"
#include "runtime/kernels/support/items.h"
#include "tensor/view.h"

struct picks {
  td_view rows;   // Each tuple's row number, as a vector of int64.
  int64_t count;  // The length of `rows`.
  td_shape shape; // The shape of all the selected elements together.
  uint64_t row_length;
};

static td_code check_policy(td_kernel_context *context) {
  if (td_kernel_attr_is(context, "bad_indices_policy", "") ||
      td_kernel_attr_is(context, "bad_indices_policy", "DEFAULT") ||
      td_kernel_attr_is(context, "bad_indices_policy", "ERROR"))
    return TD_OK;
  return td_kernel_fail(context, TD_UNIMPLEMENTED, "bad_indices_policy must be DEFAULT or ERROR");
}

static td_code number_row(td_kernel_context *context, const td_view *table, const td_view *indices,
                          uint64_t tuple, uint64_t *out_row) {
  size_t depth = (size_t)indices->dims[indices->rank - 1];
  *out_row = 0;
  for (size_t axis = 0; axis < depth; axis++) {
    int64_t index = td_view_index(indices, tuple * depth + axis);
    if (index < 0 || index >= table->dims[axis])
      return td_kernel_refuse(
          context, "tuple %" PRIu64 " of indices has %" PRId64 " for axis %zu of shape %s", tuple,
          index, axis, td_view_shape_text(table).text);
    *out_row = *out_row * (uint64_t)table->dims[axis] + (uint64_t)index;
  }
  return TD_OK;
}

static td_code number_rows(td_kernel_context *context, const td_view *table, const td_view *indices,
                           struct picks *picks) {
  uint64_t count = td_dims_count(indices->rank - 1, indices->dims);
  uint64_t *rows = td_kernel_scratch(context, count, sizeof *rows);
  if (!rows) return TD_RESOURCE_EXHAUSTED;
  for (uint64_t i = 0; i < count; i++) {
    TD_TRY(td_kernel_poll(context, i));
    TD_TRY(number_row(context, table, indices, i, &rows[i]));
  }
  picks->count = (int64_t)count;
  picks->rows = (td_view){.dtype = TD_INT64,
                          .rank = 1,
                          .dims = &picks->count,
                          .data = rows,
                          .size = count * sizeof *rows};
  return TD_OK;
}

// Uses only the table's shape. If the tuples select no elements, they are neither checked nor
// counted.
static td_code pick(td_kernel_context *context, const td_view *table, size_t input,
                    struct picks *out_picks) {
  td_view indices = td_kernel_input(context, input);
  if (indices.rank == 0 || indices.dims[indices.rank - 1] > (int64_t)table->rank)
    return td_kernel_refuse(context, "indices of shape %s hold no tuples for shape %s",
                            td_view_shape_text(&indices).text, td_view_shape_text(table).text);
  size_t depth = (size_t)indices.dims[indices.rank - 1];
  *out_picks = (struct picks){0};
  td_shape *shape = &out_picks->shape;
  td_shape_init(shape, &(td_view){.rank = indices.rank - 1, .dims = indices.dims});
  for (size_t axis = depth; axis < table->rank; axis++)
    TD_TRY(td_kernel_insert_axis(context, shape, shape->rank, table->dims[axis]));
  if (td_dims_count(shape->rank, shape->dims) == 0) return TD_OK;
  out_picks->row_length = td_dims_count(table->rank - depth, shape->dims + indices.rank - 1);
  return number_rows(context, table, &indices, out_picks);
}

// Gathering

static td_code gather_from(td_kernel_context *context, size_t input, td_tensor *value) {
  (void)input;
  td_view table = td_tensor_view(value);
  struct picks picks;
  td_output output;
  const void *items;
  TD_TRY(pick(context, &table, 1, &picks));
  TD_TRY(td_kernel_items(context, &table, &items));
  TD_TRY(td_output_begin(context, 0, &picks.shape, &output));
  uint64_t row_size = picks.row_length * output.item_size;
  for (uint64_t i = 0; i < (uint64_t)picks.count; i++) {
    TD_TRY(td_kernel_poll(context, i));
    memcpy((char *)output.items + i * row_size,
           (const char *)items + (uint64_t)td_view_index(&picks.rows, i) * row_size, row_size);
  }
  return td_output_end(context, &output);
}

static td_code compute_gather(void *kernel, td_kernel_context *context) {
  (void)kernel;
  TD_TRY(check_policy(context));
  return gather_from(context, 0, td_kernel_input_tensor(context, 0));
}

static td_code compute_resource_gather(void *kernel, td_kernel_context *context) {
  (void)kernel;
  return td_kernel_read_variable(context, 0, td_kernel_output_dtype(context, 0), gather_from);
}

// Scattering

struct scatter {
  struct picks picks;
  td_scatter rows;
};

// The updates are the input after the indices.
static td_code prepare(td_kernel_context *context, const td_binary_op *op, const td_view *table,
                       size_t indices, struct scatter *out_work) {
  td_view updates = td_kernel_input(context, indices + 1);
  const td_shape *shape = &out_work->picks.shape;
  TD_TRY(check_policy(context));
  TD_TRY(pick(context, table, indices, &out_work->picks));
  if (!td_view_same_shape(&updates, &(td_view){.rank = shape->rank, .dims = shape->dims}))
    return td_kernel_refuse(context, "the indices pick shape %s, but updates has %s",
                            td_shape_text(shape).text, td_view_shape_text(&updates).text);
  const void *items;
  TD_TRY(td_kernel_items(context, &updates, &items));
  uint64_t row_length = out_work->picks.row_length;
  uint64_t row_size = row_length * td_item_size(updates.dtype);
  out_work->rows = (td_scatter){.loop = op ? op->loops[td_loop_dtype(updates.dtype)] : NULL,
                                .dtype = updates.dtype,
                                .updates = items,
                                .stride = row_size,
                                .row_length = row_length,
                                .row_size = row_size};
  return TD_OK;
}

static td_code finish_output(td_kernel_context *context, struct scatter *work,
                             const td_output *output) {
  work->rows.table = output->items;
  for (uint64_t i = 0; i < (uint64_t)work->picks.count; i++) {
    TD_TRY(td_kernel_poll(context, i));
    td_scatter_row(&work->rows, i, (uint64_t)td_view_index(&work->picks.rows, i));
  }
  return td_output_end(context, output);
}

static td_code compute_into_zeros(void *op, td_kernel_context *context) {
  td_shape shape;
  td_output output;
  struct scatter work;
  TD_TRY(td_kernel_read_vector(context, 2, "shape", &shape));
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  TD_TRY(prepare(context, op, &(td_view){.rank = shape.rank, .dims = shape.dims}, 0, &work));
  TD_TRY(td_fill(context, td_zero_item, output.items, output.item_size, output.count));
  return finish_output(context, &work, &output);
}

static td_code compute_into_copy(void *op, td_kernel_context *context) {
  td_view table = td_kernel_input(context, 0);
  td_shape shape;
  td_output output;
  struct scatter work;
  const void *items;
  td_shape_init(&shape, &table);
  TD_TRY(prepare(context, op, &table, 1, &work));
  TD_TRY(td_kernel_items(context, &table, &items));
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  td_copy_plan whole = {0};
  td_copy_add_dense_axis(&whole, output.count, 1);
  TD_TRY(td_copy_run(context, &whole, items, output.items, output.item_size));
  return finish_output(context, &work, &output);
}

static td_code update_variable(td_update *update, const void *op) {
  struct scatter work;
  TD_TRY(prepare(update->context, op, &update->old[0], 1, &work));
  return work.picks.count > 0 ? td_update_scatter(update, &work.picks.rows, &work.rows) : TD_OK;
}

static td_code compute_into_variable(void *op, td_kernel_context *context) {
  return td_kernel_update(context, 1, td_kernel_input(context, 2).dtype, update_variable, op);
}

#define POLICY "; bad_indices_policy: string = ''"
#define WITH(op) .data = &(op), .dtypes = TD_NUMBER_DTYPES
#define IN_PLACE_WITH(op) .data = &(op), .dtypes = TD_NUMBER_DTYPES | TD_HALF_DTYPES
#define INTO_COPY(indices)                                                                         \
  "tensor: T; indices: Tindices; updates: T", "output: T",                                         \
      "T: type; Tindices: {" indices "}" POLICY, .compute = compute_into_copy
#define INTO_VARIABLE                                                                              \
  "ref: resource; indices: Tindices; updates: T", NULL,                                            \
      "T: type; Tindices: {int32, int64}; use_locking: bool = true" POLICY,                        \
      .compute = compute_into_variable, .is_stateful = true

const td_builtin td_scatter_nd_ops[] = {
    {"GatherNd", "params: Tparams; indices: Tindices", "output: Tparams",
     "Tparams: type; Tindices: {int16, int32, int64}" POLICY, .compute = compute_gather},
    {"ResourceGatherNd", "resource: resource; indices: Tindices", "output: dtype",
     "dtype: type; Tindices: {int32, int64}", .compute = compute_resource_gather,
     .is_stateful = true},
    {"ScatterNd", "indices: Tindices; updates: T; shape: Tindices", "output: T",
     "T: type; Tindices: {int16, int32, int64}" POLICY, .compute = compute_into_zeros,
     WITH(td_add_op)},
    {"TensorScatterUpdate", INTO_COPY("int16, int32, int64, uint16"),
     .dtypes = TD_DTYPE_BIT(TD_INT16) | TD_DTYPE_BIT(TD_INT32) | TD_DTYPE_BIT(TD_INT64),
     .dtypes_attr = "Tindices"},
    {"TensorScatterAdd", INTO_COPY("int32, int64"), WITH(td_add_op)},
    {"TensorScatterSub", INTO_COPY("int32, int64"), WITH(td_subtract_op)},
    {"ResourceScatterNdUpdate", INTO_VARIABLE},
    {"ResourceScatterNdAdd", INTO_VARIABLE, IN_PLACE_WITH(td_add_op)},
    {"ResourceScatterNdSub", INTO_VARIABLE, IN_PLACE_WITH(td_subtract_op)},
    {"ResourceScatterNdMin", INTO_VARIABLE, IN_PLACE_WITH(td_minimum_op)},
    {"ResourceScatterNdMax", INTO_VARIABLE, IN_PLACE_WITH(td_maximum_op)},
    {0},
};
