// The built-in ops. Each family has a table, which ends with an entry that has no name.
#ifndef TD_RUNTIME_KERNELS_BUILTINS_H
#define TD_RUNTIME_KERNELS_BUILTINS_H

#include "runtime/executor/context.h"

// An op and its one kernel. See td_signature and td_kernel_def.
typedef struct td_builtin {
  const char *name;
  const char *inputs;
  const char *outputs;
  const char *attrs;
  td_code (*compute)(void *kernel, td_kernel_context *context);
  const void *data;
  // The set of dtypes that the kernel takes as the attribute T, or 0 for all. A stateless op that
  // takes float32 gets float16 and bfloat16 from support/half.h.
  uint64_t dtypes;
  td_code (*create)(void *data, const char *node, td_attrs attrs, td_allocator *allocator,
                    void **out_kernel, td_error *error);
  void (*destroy)(void *kernel);
  bool is_stateful;
  // A type attribute may be `resource`, because the kernel only passes those tensors on.
  bool passes_resources;
  bool takes_deferred;     // See formula.h.
  const char *dtypes_attr; // The attribute that `dtypes` limits, if that is not T.
} td_builtin;

static inline const char *td_builtin_dtypes_attr(const td_builtin *builtin) {
  return builtin->dtypes_attr ? builtin->dtypes_attr : "T";
}

extern const td_builtin td_arithmetic_ops[];
extern const td_builtin td_compare_ops[];
extern const td_builtin td_unary_ops[];
extern const td_builtin td_reduce_ops[];
extern const td_builtin td_arg_max_ops[];
extern const td_builtin td_matmul_ops[];
extern const td_builtin td_convolution_ops[];
extern const td_builtin td_pooling_ops[];
extern const td_builtin td_bias_ops[];
extern const td_builtin td_batch_norm_ops[];
extern const td_builtin td_softmax_ops[];
extern const td_builtin td_resize_ops[];
extern const td_builtin td_scan_ops[];
extern const td_builtin td_einsum_ops[];
extern const td_builtin td_block_ops[];
extern const td_builtin td_stitch_ops[];
extern const td_builtin td_identity_ops[];
extern const td_builtin td_reshape_ops[];
extern const td_builtin td_arrange_ops[];
extern const td_builtin td_join_ops[];
extern const td_builtin td_slice_ops[];
extern const td_builtin td_gather_ops[];
extern const td_builtin td_variable_ops[];
extern const td_builtin td_scatter_ops[];
extern const td_builtin td_scatter_nd_ops[];
extern const td_builtin td_gradient_ops[];
extern const td_builtin td_optimizer_ops[];
extern const td_builtin td_random_ops[];
extern const td_builtin td_segment_ops[];
extern const td_builtin td_diagonal_ops[];
extern const td_builtin td_qr_ops[];
extern const td_builtin td_assert_ops[];
extern const td_builtin td_select_ops[];
extern const td_builtin td_one_hot_ops[];
extern const td_builtin td_where_ops[];
extern const td_builtin td_string_ops[];
extern const td_builtin td_checkpoint_ops[];
extern const td_builtin td_fill_ops[];
extern const td_builtin td_cast_ops[];
extern const td_builtin td_functional_ops[];
extern const td_builtin td_control_flow_ops[];
extern const td_builtin td_transfer_ops[];

#endif
