#include "runtime/kernels/builtins.h"

#include "runtime/graph/registry.h"
#include "runtime/kernels/support/half.h"

static const td_builtin *const families[] = {
    td_arithmetic_ops,
    td_variable_ops,
    td_scatter_ops,
    td_compare_ops,
    td_unary_ops,
    td_reduce_ops,
    td_arg_max_ops,
    td_matmul_ops,
    td_convolution_ops,
    td_pooling_ops,
    td_bias_ops,
    td_batch_norm_ops,
    td_softmax_ops,
    td_resize_ops,
    td_scan_ops,
    td_einsum_ops,
    td_block_ops,
    td_stitch_ops,
    td_identity_ops,
    td_reshape_ops,
    td_arrange_ops,
    td_join_ops,
    td_slice_ops,
    td_gather_ops,
    td_select_ops,
    td_fill_ops,
    td_cast_ops,
    td_functional_ops,
    td_control_flow_ops,
    td_transfer_ops,
    td_optimizer_ops,
    td_random_ops,
    td_segment_ops,
    td_diagonal_ops,
    td_qr_ops,
    td_assert_ops,
    td_string_ops,
    td_checkpoint_ops,
    td_scatter_nd_ops,
    td_gradient_ops,
    td_one_hot_ops,
    td_where_ops,
    NULL,
};

static bool needs_half_kernel(const td_builtin *builtin) {
  uint64_t floats = builtin->dtypes & (TD_DTYPE_BIT(TD_FLOAT32) | TD_HALF_DTYPES);
  return floats == TD_DTYPE_BIT(TD_FLOAT32) && !builtin->is_stateful && !builtin->create;
}

static td_code add_half_kernel(td_registry *registry, const td_builtin *builtin, td_error *error) {
  td_kernel_def kernel = {
      .struct_size = sizeof kernel,
      .op = builtin->name,
      .constraints = &(td_type_constraint){td_builtin_dtypes_attr(builtin), TD_HALF_DTYPES},
      .constraint_count = 1,
      .data = (void *)builtin,
      .compute = td_half_compute};
  return td_registry_add_kernel(registry, &kernel, error);
}

static td_code add(td_registry *registry, const td_builtin *builtin, td_error *error) {
  td_signature signature = {.struct_size = sizeof signature,
                            .name = builtin->name,
                            .inputs = builtin->inputs,
                            .outputs = builtin->outputs,
                            .attrs = builtin->attrs,
                            .is_stateful = builtin->is_stateful};
  td_kernel_def kernel = {
      .struct_size = sizeof kernel,
      .op = builtin->name,
      .constraints = &(td_type_constraint){td_builtin_dtypes_attr(builtin), builtin->dtypes},
      .constraint_count = builtin->dtypes ? 1 : 0,
      .data = (void *)builtin->data,
      .create = builtin->create,
      .compute = builtin->compute,
      .destroy = builtin->destroy};
  TD_TRY(td_registry_add_op(registry, &signature, error));
  // The later kernel is tried first, and the half dtypes are the rarer.
  if (needs_half_kernel(builtin)) TD_TRY(add_half_kernel(registry, builtin, error));
  td_resource_use use = builtin->passes_resources ? TD_RESOURCES_ANYWHERE : TD_RESOURCES_DECLARED;
  return td_registry_add_kernel_using(registry, &kernel,
                                      (td_kernel_traits){use, builtin->takes_deferred}, error);
}

static td_code add_all(td_registry *registry, td_error *error) {
  for (const td_builtin *const *family = families; *family; family++) {
    for (const td_builtin *builtin = *family; builtin->name; builtin++)
      TD_TRY(add(registry, builtin, error));
  }
  return TD_OK;
}

td_code td_registry_create(td_registry **out_registry, td_error *error) {
  td_registry *registry;
  TD_TRY(td_registry_create_empty(&registry, error));
  td_code code = add_all(registry, error);
  if (code)
    td_registry_destroy(registry);
  else
    *out_registry = registry;
  return code;
}
