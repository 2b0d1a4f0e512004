#include "runtime/kernels/support/half.h"

#include "base/assert.h"
#include "runtime/kernels/math/cast.h"
#include "runtime/kernels/support/convert.h"
#include "tensor/tensor.h"

// Whole tensors

static td_code widen(td_kernel_context *context, td_tensor **slot) {
  td_allocator *allocator = td_kernel_allocator(context);
  td_error *error = td_kernel_error(context);
  td_view half = td_tensor_view(*slot);
  td_view layout = {.dtype = TD_FLOAT32, .rank = half.rank, .dims = half.dims};
  layout.size = td_view_count(&half) * sizeof(float);
  void *data = layout.size ? td_data_allocate(allocator, layout.size, error) : NULL;
  if (layout.size && !data)
    return td_wrap(error, TD_RESOURCE_EXHAUSTED, "a float32 copy of an input, %s",
                   td_view_type_text(&half).text);
  td_tensor *wide;
  TD_TRY(td_tensor_adopt(allocator, &layout, data, &wide, error));
  td_code code = td_kernel_cast(context, &half, TD_FLOAT32, data);
  td_tensor_release(*slot);
  *slot = wide;
  return code;
}

static td_code narrow(td_kernel_context *context, size_t output) {
  td_tensor *wide = td_tensor_retain(td_kernel_outputs(context)[output]);
  td_view view = td_tensor_view(wide);
  void *out;
  td_code code = td_kernel_allocate_output(context, output, view.rank, view.dims, &out);
  if (code == TD_OK)
    code = td_kernel_cast(context, &view, td_kernel_output_dtype(context, output), out);
  td_tensor_release(wide);
  return code;
}

td_code td_half_compute(void *builtin, td_kernel_context *context) {
  const td_builtin *op = builtin;
  td_dtype half = td_kernel_value(context, td_builtin_dtypes_attr(op)).type;
  for (size_t i = 0; i < td_kernel_input_count(context); i++) {
    if (td_kernel_input(context, i).dtype == half)
      TD_TRY(widen(context, td_kernel_input_slot(context, i)));
  }
  td_kernel_widen_outputs(context, half);
  TD_TRY(op->compute((void *)op->data, context));
  td_kernel_widen_outputs(context, TD_NO_DTYPE);
  for (size_t i = 0; i < td_kernel_output_count(context); i++) {
    if (td_kernel_output_dtype(context, i) == half) TD_TRY(narrow(context, i));
  }
  return TD_OK;
}

// Blocks

void td_half_visit(td_dtype dtype, const td_half_array *arrays, size_t array_count, size_t count,
                   td_block_function *visit, const void *argument) {
  TD_ASSERT(td_is_half(dtype) && array_count <= TD_MAX_HALF_ARRAYS);
  const td_converter *converter = td_converter_of(dtype);
  float room[TD_MAX_HALF_ARRAYS][TD_CONVERT_BATCH];
  float *blocks[TD_MAX_HALF_ARRAYS];
  for (size_t i = 0; i < TD_MAX_HALF_ARRAYS; i++)
    blocks[i] = room[i];
  for (size_t done = 0; done < count; done += TD_CONVERT_BATCH) {
    size_t length = td_min(count - done, TD_CONVERT_BATCH);
    for (size_t i = 0; i < array_count; i++)
      converter->widen((const uint16_t *)arrays[i].from + done, blocks[i], length);
    visit(argument, blocks, length);
    for (size_t i = 0; i < array_count; i++) {
      if (arrays[i].to) converter->narrow(blocks[i], (uint16_t *)arrays[i].to + done, length);
    }
  }
}

static void run_loop(const void *loop, float *const blocks[], size_t count) {
  (*(td_binary_loop *const *)loop)(blocks[0], blocks[0], blocks[1], count);
}

void td_loop_run(td_dtype dtype, td_binary_loop *loop, void *out, const void *x, const void *y,
                 size_t count) {
  if (td_is_half(dtype))
    td_half_visit(dtype, (td_half_array[]){{x, out}, {y, NULL}}, 2, count, run_loop, &loop);
  else
    loop(out, x, y, count);
}
