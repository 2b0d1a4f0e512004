// Making, reading, assigning and deleting variables.
#include "runtime/kernels/math/binary.h"
#include "runtime/kernels/math/formula.h"
#include "runtime/kernels/state/access.h"
#include "runtime/kernels/support/half.h"
#include "tensor/view.h"

static td_code compute_is_initialized(void *kernel, td_kernel_context *context) {
  (void)kernel;
  void *out;
  td_variable *variable;
  TD_TRY(td_kernel_allocate_output(context, 0, 0, NULL, &out));
  *(bool *)out = false;
  td_code code = td_kernel_find_variable(context, 0, TD_NO_DTYPE, &variable);
  if (code) return code == TD_NOT_FOUND ? TD_OK : code;
  pthread_rwlock_rdlock(&variable->lock);
  *(bool *)out = variable->value;
  pthread_rwlock_unlock(&variable->lock);
  td_variable_release(variable);
  return TD_OK;
}

// TensorFlow's reading ops report a missing variable as one that is not yet initialized.
static td_code as_reading(td_code code) {
  return code == TD_NOT_FOUND ? TD_FAILED_PRECONDITION : code;
}

static td_code compute_read(void *kernel, td_kernel_context *context) {
  (void)kernel;
  size_t count = td_kernel_input_count(context);
  if (count != td_kernel_output_count(context))
    return td_kernel_refuse(context, "it has %zu resources, but %zu dtypes", count,
                            td_kernel_output_count(context));
  for (size_t i = 0; i < count; i++)
    TD_TRY(as_reading(td_kernel_read_variable(context, i, td_kernel_output_dtype(context, i),
                                              td_kernel_set_output)));
  return TD_OK;
}

// A read never copies a variable in tensord, so DisableCopyOnRead only checks that the variable
// exists.
static td_code compute_disable_copy(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_variable *variable;
  TD_TRY(as_reading(td_kernel_find_variable(context, 0, TD_NO_DTYPE, &variable)));
  td_variable_release(variable);
  return TD_OK;
}

static td_code give_shape(td_kernel_context *context, size_t input, td_tensor *value) {
  td_view view = td_tensor_view(value);
  return td_kernel_give_integers(context, input, 1, view.dims, view.rank);
}

static td_code compute_shape(void *kernel, td_kernel_context *context) {
  (void)kernel;
  return td_kernel_read_variable(context, 0, TD_NO_DTYPE, give_shape);
}

static td_code compute_destroy(void *kernel, td_kernel_context *context) {
  (void)kernel;
  // As in TensorFlow, a handle that owns its variable keeps it.
  if (td_tensor_referent(td_kernel_input_tensor(context, 0))) return TD_OK;
  td_variable *variable;
  td_code code = td_kernel_find_variable(context, 0, TD_NO_DTYPE, &variable);
  if (code == TD_NOT_FOUND && td_kernel_value(context, "ignore_lookup_error").boolean) return TD_OK;
  TD_TRY(code);
  td_variable_forget(variable);
  td_variable_release(variable);
  return TD_OK;
}

static td_code check_same_shape(td_kernel_context *context, const td_variable *variable) {
  td_view old = td_tensor_view(variable->value);
  td_view given = td_kernel_input(context, 1);
  if (td_view_same_shape(&old, &given)) return TD_OK;
  return td_kernel_refuse(context, "the variable %s has shape %s, but the value has %s",
                          td_quote_span(variable->id.name).text, td_view_shape_text(&old).text,
                          td_view_shape_text(&given).text);
}

// Evaluates a deferred tensor straight into the variable's old value, and returns false if that is
// not possible.
static bool overwrite(td_kernel_context *context, td_variable *variable, const td_tensor *given) {
  td_view layout = td_tensor_view(given);
  pthread_rwlock_wrlock(&variable->lock);
  td_view old = variable->value ? td_tensor_view(variable->value) : (td_view){0};
  bool fits = td_view_same_layout(&old, &layout) && td_variable_can_overwrite(variable, given);
  if (fits)
    td_update_visit_elements(context, td_view_count(&layout), td_formula_evaluate,
                             &(td_evaluation){td_formula_of(given), (void *)old.data});
  pthread_rwlock_unlock(&variable->lock);
  return fits;
}

// The variable shares the given tensor without a copy, because no update changes a value that has
// another holder.
static td_code assign(td_kernel_context *context, td_variable *variable) {
  TD_TRY(td_kernel_check_variable_dtype(context, variable, td_kernel_input(context, 1).dtype));
  const td_tensor *given = td_kernel_input_tensor(context, 1);
  if (td_tensor_is_deferred(given) && overwrite(context, variable, given)) return TD_OK;
  TD_TRY(td_formula_evaluate_inputs(context));
  bool validates = td_kernel_value(context, "validate_shape").boolean;
  pthread_rwlock_wrlock(&variable->lock);
  td_tensor *replaced = variable->value;
  td_code code = replaced && validates ? check_same_shape(context, variable) : TD_OK;
  if (code == TD_OK) variable->value = td_tensor_retain(td_kernel_input_tensor(context, 1));
  pthread_rwlock_unlock(&variable->lock);
  if (code == TD_OK) td_tensor_release(replaced);
  return code;
}

static td_code compute_assign(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_variable *variable;
  TD_TRY(td_kernel_find_variable(context, 0, td_kernel_input(context, 1).dtype, &variable));
  td_code code = assign(context, variable);
  td_variable_release(variable);
  return code;
}

struct combination {
  td_dtype dtype;
  td_binary_loop *loop;
  uint16_t *out;
  const uint16_t *old, *delta;
};

static void combine_halves(void *argument, uint64_t begin, uint64_t end) {
  const struct combination *work = argument;
  td_loop_run(work->dtype, work->loop, work->out + begin, work->old + begin, work->delta + begin,
              (size_t)(end - begin));
}

static td_code combine(td_update *update, const void *argument) {
  const td_binary_op *op = argument;
  td_view delta = td_kernel_input(update->context, 1);
  TD_TRY(check_same_shape(update->context, update->variables[0]));
  TD_TRY(td_update_open_whole(update, 1));
  td_binary_loop *loop = op->loops[td_loop_dtype(delta.dtype)];
  if (td_is_half(delta.dtype)) {
    struct combination work = {delta.dtype, loop, update->out[0], update->old[0].data, delta.data};
    td_update_visit_elements(update->context, td_view_count(&delta), combine_halves, &work);
    return TD_OK;
  }
  td_formula formula = {
      .binary = loop,
      .operands = {update->variables[0]->value, td_kernel_input_tensor(update->context, 1)}};
  td_update_visit_elements(update->context, td_view_count(&delta), td_formula_evaluate,
                           &(td_evaluation){&formula, update->out[0]});
  return TD_OK;
}

static td_code compute_combine(void *op, td_kernel_context *context) {
  return td_kernel_update(context, 1, td_kernel_input(context, 1).dtype, combine, op);
}

#define HANDLE "resource: resource"
#define COMBINE(op)                                                                                \
  HANDLE "; value: dtype", NULL, "dtype: type",                                                    \
      .compute = compute_combine, .data = &(op), .dtypes = TD_NUMBER_DTYPES | TD_HALF_DTYPES,      \
      .dtypes_attr = "dtype", .is_stateful = true, .takes_deferred = true

const td_builtin td_variable_ops[] = {
    {"VarHandleOp", NULL, HANDLE,
     "container: string = ''; shared_name: string = ''; debug_name: string = ''; dtype: type; "
     "shape: shape; allowed_devices: list(string) = []",
     .compute = td_handle_compute, .is_stateful = true},
    {"VarIsInitializedOp", HANDLE, "is_initialized: bool", .compute = compute_is_initialized,
     .is_stateful = true},
    {"ReadVariableOp", HANDLE, "value: dtype", "dtype: type", .compute = compute_read,
     .is_stateful = true},
    {"_ReadVariablesOp", "resources: N * resource", "values: dtypes",
     "N: int >= 0; dtypes: list(type) >= 1", .compute = compute_read, .is_stateful = true},
    {"DisableCopyOnRead", HANDLE, .compute = compute_disable_copy, .is_stateful = true},
    {"VariableShape", "input: resource", "output: out_type", "out_type: " TD_INDEX_TYPE,
     .compute = compute_shape, .is_stateful = true},
    {"DestroyResourceOp", HANDLE, NULL, "ignore_lookup_error: bool = true",
     .compute = compute_destroy, .is_stateful = true},
    {"AssignVariableOp", HANDLE "; value: dtype", NULL, "dtype: type; validate_shape: bool = false",
     .compute = compute_assign, .is_stateful = true, .takes_deferred = true},
    {"AssignAddVariableOp", COMBINE(td_add_op)},
    {"AssignSubVariableOp", COMBINE(td_subtract_op)},
    {0},
};
