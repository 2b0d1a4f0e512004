// Adds an op and its kernel to a registry, and runs it through a call frame.
//
//   cc kernel.c $(pkg-config --cflags --libs tensord) -o kernel && ./kernel
#include <stdio.h>
#include <stdlib.h>
#include <tensord/function.h>

static td_error error;

static void check(td_code code) {
  if (code == TD_OK) return;
  fprintf(stderr, "%s\n", error.message);
  exit(EXIT_FAILURE);
}

static td_code clip(void *kernel, td_kernel_context *context) {
  (void)kernel;
  float limit = td_attrs_find(td_kernel_attrs(context), "limit")->values[0].real;
  td_view x = td_kernel_input(context, 0);
  void *y;
  td_code code = td_kernel_forward_or_allocate_output(context, 1 << 0, 0, x.rank, x.dims, &y);
  for (size_t i = 0; code == TD_OK && i < x.size / sizeof(float); i++) {
    float value = ((const float *)x.data)[i];
    ((float *)y)[i] = value < limit ? value : limit;
  }
  return code;
}

static td_registry *create_registry(void) {
  td_registry *registry;
  check(td_registry_create(&registry, &error));
  td_signature op = {sizeof op, .name = "Clip", .inputs = "x: T", .outputs = "y: T",
                     .attrs = "T: type; limit: float = 1"};
  td_type_constraint floats = {"T", TD_DTYPE_BIT(TD_FLOAT32)};
  td_kernel_def kernel = {sizeof kernel, .op = "Clip", .constraints = &floats,
                          .constraint_count = 1, .compute = clip};
  check(td_registry_add_op(registry, &op, &error));
  check(td_registry_add_kernel(registry, &kernel, &error));
  return registry;
}

static td_tensor *call(td_function *function, td_tensor *x) {
  td_call_frame *frame;
  td_tensor *y;
  check(td_function_create_frame(function, &frame, &error));
  check(td_call_frame_set_args(frame, &x, 1, &error));
  check(td_function_run(function, frame, &error));
  check(td_call_frame_consume_retvals(frame, false, &y, &error));
  td_call_frame_destroy(frame);
  return y;
}

int main(void) {
  td_registry *registry = create_registry();
  td_executor *executor;
  td_executor_options executor_options = {sizeof executor_options, .registry = registry};
  check(td_executor_create(&executor_options, &executor, &error));
  td_function *function;
  td_function_options options = {
      sizeof options, .name = "Clip",
      .attrs = TD_ATTRS(TD_TYPE_ATTR("T", TD_FLOAT32), TD_FLOAT_ATTR("limit", 2))};
  check(td_function_create(executor, &options, &function, &error));

  td_tensor *x;
  const float values[] = {1, 2, 3};
  td_view view = {.dtype = TD_FLOAT32,
                  .rank = 1,
                  .dims = (int64_t[]){3},
                  .data = values,
                  .size = sizeof values};
  check(td_tensor_create(NULL, &view, &x, &error));
  td_tensor *y = call(function, x);
  const float *clipped = td_tensor_view(y).data;
  printf("%g %g %g\n", clipped[0], clipped[1], clipped[2]);

  td_tensor_release(y);
  td_tensor_release(x);
  td_function_release(function);
  td_executor_destroy(executor);
  td_registry_destroy(registry);
  return EXIT_SUCCESS;
}
