// The ResourceApply and ResourceSparseApply ops, each of which takes one step of an optimizer on a
// variable and its slots. They always lock, whatever `use_locking` says.
#include "runtime/kernels/state/optimizer_math.h"
#include "runtime/kernels/support/convert.h"
#include "runtime/kernels/support/half.h"
#include "tensor/view.h"

_Static_assert((int)TD_MAX_UPDATED < TD_MAX_HALF_ARRAYS, "the gradient is one more array");

struct step {
  td_dtype dtype;
  size_t variable_count;
  td_optimizer_loop *loop;
  td_optimizer_operands operands;
  uint64_t row_length;
};

static td_code read_scalars(td_kernel_context *context, const td_optimizer *optimizer,
                            size_t after_gradient, td_optimizer_operands *operands) {
  for (size_t i = optimizer->variable_count; i < td_kernel_input_count(context); i++) {
    if (i >= optimizer->gradient && i < after_gradient) continue;
    td_view scalar = td_kernel_input(context, i);
    if (scalar.rank > 0)
      return td_kernel_refuse(context, "input %zu must be a scalar, not %s", i,
                              td_view_shape_text(&scalar).text);
    td_converter_of(scalar.dtype)
        ->load_reals(scalar.data, &operands->scalars[operands->scalar_count++], 1);
  }
  return optimizer->check ? optimizer->check(context, operands) : TD_OK;
}

static td_code prepare(const td_update *update, const td_optimizer *optimizer,
                       size_t after_gradient, struct step *out_step) {
  td_kernel_context *context = update->context;
  for (size_t i = 1; i < update->count; i++) {
    if (!td_view_same_shape(&update->old[0], &update->old[i]))
      return td_kernel_refuse(context, "the variable has shape %s, but its slot %s has %s",
                              td_view_shape_text(&update->old[0]).text,
                              td_quote_span(update->variables[i]->id.name).text,
                              td_view_shape_text(&update->old[i]).text);
  }
  td_view gradient = td_kernel_input(context, optimizer->gradient);
  *out_step = (struct step){
      gradient.dtype, update->count, optimizer->loops[td_loop_dtype(gradient.dtype)],
      .operands.gradient = gradient.data,
      .operands.option = optimizer->option && td_kernel_value(context, optimizer->option).boolean};
  return read_scalars(context, optimizer, after_gradient, &out_step->operands);
}

static void take_places(const td_update *update, td_optimizer_operands *operands) {
  for (size_t i = 0; i < update->count; i++) {
    operands->out[i] = update->out[i];
    operands->old[i] = update->old[i].data;
  }
}

// The blocks are those of the variables, and then the gradient's.
static void step_blocks(const void *argument, float *const blocks[], size_t count) {
  const struct step *step = argument;
  td_optimizer_operands operands = step->operands;
  for (size_t i = 0; i < step->variable_count; i++)
    operands.old[i] = operands.out[i] = blocks[i];
  operands.gradient = blocks[step->variable_count];
  step->loop(&operands, 0, 0, count);
}

// Works as a td_optimizer_loop does, for any dtype.
static void take_step(const struct step *step, uint64_t first, uint64_t first_gradient,
                      size_t count) {
  const td_optimizer_operands *operands = &step->operands;
  if (!td_is_half(step->dtype)) {
    step->loop(operands, first, first_gradient, count);
    return;
  }
  td_half_array arrays[TD_MAX_HALF_ARRAYS];
  for (size_t i = 0; i < step->variable_count; i++)
    arrays[i] = (td_half_array){(const uint16_t *)operands->old[i] + first,
                                (uint16_t *)operands->out[i] + first};
  arrays[step->variable_count] =
      (td_half_array){(const uint16_t *)operands->gradient + first_gradient, NULL};
  td_half_visit(step->dtype, arrays, step->variable_count + 1, count, step_blocks, step);
}

static void step_range(void *argument, uint64_t begin, uint64_t end) {
  take_step(argument, begin, begin, (size_t)(end - begin));
}

static td_code apply_dense(td_update *update, const void *argument) {
  const td_optimizer *optimizer = argument;
  struct step step;
  TD_TRY(prepare(update, optimizer, optimizer->gradient + 1, &step));
  td_view gradient = td_kernel_input(update->context, optimizer->gradient);
  if (!td_view_same_shape(&update->old[0], &gradient))
    return td_kernel_refuse(update->context, "the variable has shape %s, but the gradient has %s",
                            td_view_shape_text(&update->old[0]).text,
                            td_view_shape_text(&gradient).text);
  TD_TRY(td_update_open_whole(update, optimizer->gradient));
  take_places(update, &step.operands);
  td_update_visit_elements(update->context, td_view_count(&gradient), step_range, &step);
  return TD_OK;
}

static void step_row(const void *argument, uint64_t position, uint64_t row) {
  const struct step *step = argument;
  take_step(step, row * step->row_length, position * step->row_length, (size_t)step->row_length);
}

static td_code check_sparse_shapes(const td_update *update, const td_view *gradient,
                                   const td_view *indices) {
  const td_view *table = &update->old[0];
  bool fits =
      indices->rank == 1 && gradient->rank == table->rank && gradient->dims[0] == indices->dims[0];
  for (size_t i = 1; fits && i < table->rank; i++)
    fits = gradient->dims[i] == table->dims[i];
  if (fits) return TD_OK;
  return td_kernel_refuse(update->context,
                          "the gradient must have a row of the variable %s for each of a vector of "
                          "indices; its shape is %s, and theirs %s",
                          td_view_shape_text(table).text, td_view_shape_text(gradient).text,
                          td_view_shape_text(indices).text);
}

static td_code apply_sparse(td_update *update, const void *argument) {
  const td_optimizer *optimizer = argument;
  td_view gradient = td_kernel_input(update->context, optimizer->gradient);
  td_view indices = td_kernel_input(update->context, optimizer->gradient + 1);
  struct step step;
  TD_TRY(prepare(update, optimizer, optimizer->gradient + 2, &step));
  step.operands.is_sparse = true;
  TD_TRY(td_update_check_rows(update, &indices, &step.row_length));
  TD_TRY(check_sparse_shapes(update, &gradient, &indices));
  if (gradient.size == 0) return TD_OK;
  TD_TRY(td_update_open_part(update));
  take_places(update, &step.operands);
  td_update_visit_rows(update, &indices, step.row_length, step_row, &step);
  return TD_OK;
}

static td_code apply(td_kernel_context *context, const td_optimizer *optimizer,
                     td_updater *change) {
  td_dtype dtype = td_kernel_input(context, optimizer->gradient).dtype;
  return td_kernel_update(context, optimizer->variable_count, dtype, change, optimizer);
}

static td_code compute_dense(void *optimizer, td_kernel_context *context) {
  return apply(context, optimizer, apply_dense);
}

static td_code compute_sparse(void *optimizer, td_kernel_context *context) {
  return apply(context, optimizer, apply_sparse);
}

#define OPTIMIZER(op_name, op_inputs, more_attrs, function, optimizer)                             \
  {                                                                                                \
    .name = (op_name), .inputs = "var: resource; " op_inputs,                                      \
    .attrs = "T: numbertype; use_locking: bool = false; " more_attrs, .compute = (function),       \
    .data = &(optimizer), .dtypes = TD_FLOAT_DTYPES | TD_HALF_DTYPES, .is_stateful = true          \
  }
#define DENSE(name, inputs, attrs, optimizer)                                                      \
  OPTIMIZER("ResourceApply" name, inputs, attrs, compute_dense, optimizer)
// `before` lists the inputs up to and including the gradient.
#define DENSE_AND_SPARSE(name, before, after, attrs, optimizer)                                    \
  DENSE(name, before "; " after, attrs, optimizer),                                                \
      OPTIMIZER("ResourceSparseApply" name, before "; indices: Tindices; " after,                  \
                "Tindices: {int32, int64}; " attrs, compute_sparse, optimizer)

#define NESTEROV "use_nesterov: bool = false"
#define UPDATE_SLOTS "update_slots: bool = true"
#define RMS "ms: resource; mom: resource; lr: T; rho: T; momentum: T; epsilon: T; grad: T"
#define MOMENTS "m: resource; v: resource; "
#define ADAM "lr: T; beta1: T; beta2: T; epsilon: T; grad: T"
#define FTRL "accum: resource; linear: resource; grad: T"
#define BY_RATE "multiply_linear_by_lr: bool = false"
#define POWERS "beta1_power: T; beta2_power: T; "

const td_builtin td_optimizer_ops[] = {
    DENSE("GradientDescent", "alpha: T; delta: T", "", td_descent_optimizer),
    DENSE("Adam", MOMENTS POWERS ADAM, NESTEROV, td_adam_optimizer),
    DENSE("AdamWithAmsgrad", MOMENTS "vhat: resource; " POWERS ADAM, "", td_amsgrad_optimizer),
    DENSE("AdaMax", MOMENTS "beta1_power: T; " ADAM, "", td_adamax_optimizer),
    DENSE_AND_SPARSE("Momentum", "accum: resource; lr: T; grad: T", "momentum: T", NESTEROV,
                     td_momentum_optimizer),
    DENSE_AND_SPARSE("KerasMomentum", "accum: resource; lr: T; grad: T", "momentum: T", NESTEROV,
                     td_keras_momentum_optimizer),
    DENSE_AND_SPARSE("Adagrad", "accum: resource; lr: T; grad: T", "", UPDATE_SLOTS,
                     td_adagrad_optimizer),
    DENSE_AND_SPARSE("AdagradV2", "accum: resource; lr: T; epsilon: T; grad: T", "", UPDATE_SLOTS,
                     td_adagrad_v2_optimizer),
    DENSE_AND_SPARSE("Adadelta",
                     "accum: resource; accum_update: resource; lr: T; rho: T; epsilon: T; grad: T",
                     "", "", td_adadelta_optimizer),
    DENSE_AND_SPARSE("RMSProp", RMS, "", "", td_rms_optimizer),
    DENSE_AND_SPARSE("CenteredRMSProp", "mg: resource; " RMS, "", "", td_centered_rms_optimizer),
    DENSE_AND_SPARSE("Ftrl", FTRL, "lr: T; l1: T; l2: T; lr_power: T", BY_RATE, td_ftrl_optimizer),
    DENSE_AND_SPARSE("FtrlV2", FTRL, "lr: T; l1: T; l2: T; l2_shrinkage: T; lr_power: T", BY_RATE,
                     td_ftrl_optimizer),
    {0},
};
