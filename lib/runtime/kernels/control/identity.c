// The ops by which tensors enter a graph, and the ops that pass tensors on unchanged.
#include "runtime/graph/attr.h"
#include "runtime/kernels/builtins.h"
#include "runtime/kernels/support/shape.h"
#include "tensord/codec.h"

static td_code create_const(void *data, const char *node, td_attrs attrs, td_allocator *allocator,
                            void **out_kernel, td_error *error) {
  (void)data;
  (void)node;
  td_attr_value value = td_attrs_find(attrs, "value")->values[0];
  td_dtype declared = td_attrs_find(attrs, "dtype")->values[0].type;
  td_string proto = value.tensor.proto;
  td_tensor *tensor;
  td_code code = value.tensor.view
                     ? td_tensor_create(allocator, value.tensor.view, &tensor, error)
                     : td_tensor_decode(allocator, proto.data, proto.size, &tensor, error);
  if (code) return td_wrap(error, code == TD_INTERNAL ? TD_INVALID_ARGUMENT : code, "its value");

  td_dtype actual = td_tensor_view(tensor).dtype;
  *out_kernel = tensor;
  if (actual == declared) return TD_OK;
  td_tensor_release(tensor);
  return td_fail(error, TD_INVALID_ARGUMENT, "its dtype is %s, but its value is %s",
                 td_dtype_text(declared).text, td_dtype_text(actual).text);
}

static td_code compute_const(void *kernel, td_kernel_context *context) {
  return td_kernel_set_output(context, 0, kernel);
}

static void destroy_const(void *kernel) {
  td_tensor_release(kernel);
}

static td_code compute_placeholder(void *kernel, td_kernel_context *context) {
  (void)kernel;
  return td_kernel_refuse(context, "this %s placeholder was not fed; make it one of the inputs",
                          td_dtype_text(td_kernel_output_dtype(context, 0)).text);
}

static td_code compute_identity(void *kernel, td_kernel_context *context) {
  (void)kernel;
  for (size_t i = 0; i < td_kernel_input_count(context); i++)
    TD_TRY(td_kernel_set_output(context, i, td_kernel_input_tensor(context, i)));
  return TD_OK;
}

const td_builtin td_identity_ops[] = {
    {"Const", NULL, "output: dtype", "value: tensor; dtype: type", .compute = compute_const,
     .create = create_const, .destroy = destroy_const},
    {"Placeholder", NULL, "output: dtype", "dtype: type; shape: shape = { unknown_rank: true }",
     .compute = compute_placeholder, .passes_resources = true},
    {"PlaceholderWithDefault", "input: dtype", "output: dtype", "dtype: type; shape: shape",
     .compute = compute_identity, .passes_resources = true},
    {"Identity", "input: T", "output: T", "T: type", .compute = compute_identity,
     .passes_resources = true},
    {"IdentityN", "input: T", "output: T", "T: list(type) >= 1", .compute = compute_identity,
     .passes_resources = true},
    {"StopGradient", "input: T", "output: T", "T: type", .compute = compute_identity,
     .passes_resources = true},
    {"Snapshot", "input: T", "output: T", "T: type", .compute = compute_identity},
    // What a client makes of tf.constant under a device other than its task's first CPU.
    {"_EagerConst", "input: T", "output: T", "T: type", .compute = compute_identity},
    {"NoOp", .compute = compute_identity},
    {"SyncDevice", .compute = compute_identity, .is_stateful = true},
    {0},
};
