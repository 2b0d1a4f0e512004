// The ops that change the rows of a variable that a tensor of indices selects.
#include "runtime/kernels/array/scatter.h"

#include "runtime/kernels/math/binary.h"
#include "runtime/kernels/support/items.h"
#include "tensor/view.h"

enum { INDICES = 1, UPDATES = 2 };

void td_scatter_row(const void *argument, uint64_t position, uint64_t row) {
  const td_scatter *work = argument;
  char *place = work->table + row * work->row_size;
  const char *update = work->updates + position * work->stride;
  if (work->loop)
    td_loop_run(work->dtype, work->loop, place, place, update, (size_t)work->row_length);
  else
    memcpy(place, update, work->row_size);
}

// Strings are stored end to end, so a string variable's whole value is rebuilt.
td_code td_update_scatter(td_update *update, const td_view *rows, td_scatter *work) {
  const td_view *old = &update->old[0];
  const void *strings = NULL;
  bool has_strings = old->dtype == TD_STRING;
  TD_TRY(has_strings ? td_kernel_items(update->context, old, &strings)
                     : td_update_open_part(update));
  work->table = has_strings ? (char *)strings : update->out[0];
  td_update_visit_rows(update, rows, work->row_length, td_scatter_row, work);
  return has_strings ? td_kernel_pack_strings(update->context, old, strings, &update->fresh[0])
                     : TD_OK;
}

static td_code check_shapes(td_kernel_context *context, const td_view *table,
                            const td_view *indices, const td_view *updates) {
  bool fits = updates->rank + 1 == indices->rank + table->rank;
  for (size_t i = 0; fits && i < updates->rank; i++)
    fits = updates->dims[i] ==
           (i < indices->rank ? indices->dims[i] : table->dims[i - indices->rank + 1]);
  if (fits || updates->rank == 0) return TD_OK;
  return td_kernel_refuse(context,
                          "updates must be a scalar, or have a row of the variable %s for each of "
                          "the indices %s; its shape is %s",
                          td_view_shape_text(table).text, td_view_shape_text(indices).text,
                          td_view_shape_text(updates).text);
}

// A scalar update is expanded to one row, which serves for every index.
static td_code find_updates(td_kernel_context *context, size_t item_size, td_scatter *work) {
  const void *items;
  TD_TRY(td_kernel_input_items(context, UPDATES, &items));
  work->row_size = work->stride = work->row_length * item_size;
  work->updates = items;
  if (td_kernel_input(context, UPDATES).rank > 0) return TD_OK;
  void *row = td_kernel_scratch(context, work->row_length, item_size);
  if (!row) return TD_RESOURCE_EXHAUSTED;
  work->updates = row;
  work->stride = 0;
  return td_fill(context, items, row, item_size, work->row_length);
}

static td_code scatter(td_update *update, const void *argument) {
  const td_binary_op *op = argument;
  td_kernel_context *context = update->context;
  td_view indices = td_kernel_input(context, INDICES);
  td_view updates = td_kernel_input(context, UPDATES);
  td_scatter work = {.loop = op ? op->loops[td_loop_dtype(updates.dtype)] : NULL,
                     .dtype = updates.dtype};
  TD_TRY(td_update_check_rows(update, &indices, &work.row_length));
  TD_TRY(check_shapes(context, &update->old[0], &indices, &updates));
  if (indices.size == 0 || work.row_length == 0) return TD_OK;
  if (op && op->check) TD_TRY(op->check(context, &updates));
  TD_TRY(find_updates(context, td_item_size(updates.dtype), &work));
  return td_update_scatter(update, &indices, &work);
}

static td_code compute_scatter(void *op, td_kernel_context *context) {
  return td_kernel_update(context, 1, td_kernel_input(context, UPDATES).dtype, scatter, op);
}

#define SCATTER(types)                                                                             \
  "resource: resource; indices: Tindices; updates: dtype", NULL,                                   \
      "dtype: " types "; Tindices: {int32, int64}", .compute = compute_scatter,                    \
                                                    .is_stateful = true
#define ARITHMETIC(op)                                                                             \
  SCATTER("numbertype"), .data = &(op), .dtypes = TD_NUMBER_DTYPES | TD_HALF_DTYPES,               \
                         .dtypes_attr = "dtype"

const td_builtin td_scatter_ops[] = {
    {"ResourceScatterUpdate", SCATTER("type")},
    {"ResourceScatterAdd", ARITHMETIC(td_add_op)},
    {"ResourceScatterSub", ARITHMETIC(td_subtract_op)},
    {"ResourceScatterMul", ARITHMETIC(td_multiply_op)},
    {"ResourceScatterDiv", ARITHMETIC(td_divide_op)},
    {"ResourceScatterMin", ARITHMETIC(td_minimum_op)},
    {"ResourceScatterMax", ARITHMETIC(td_maximum_op)},
    {0},
};
