// Ops, and the kernels that compute them.
#ifndef TENSORD_KERNEL_H
#define TENSORD_KERNEL_H

#include "tensord/attr.h"
#include "tensord/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// Fill it first, from one thread; then any number may use it. It must outlive all that is given it.
typedef struct td_registry td_registry;

// It starts with the built-in ops and their CPU kernels. The caller destroys the result.
TD_API TD_MUST_USE td_code td_registry_create(td_registry **out_registry, td_error *error);

// Accepts NULL.
TD_API void td_registry_destroy(td_registry *registry);

// What an op or a function takes and gives, in the notation of TensorFlow's REGISTER_OP, with
// semicolons between the entries. NULL means none. Set `struct_size` to sizeof the struct.
//
//   .name = "ConcatV2", .inputs = "values: N * T; axis: Tidx", .outputs = "output: T",
//   .attrs = "N: int >= 2; T: type; Tidx: {int32, int64} = DT_INT32"
typedef struct td_signature {
  size_t struct_size;
  const char *name;
  const char *inputs;
  const char *outputs;
  const char *attrs;
  bool is_stateful; // In a function, it runs even if no result depends on it.
} td_signature;

// The texts are copied. Fails with TD_INVALID_ARGUMENT or TD_ALREADY_EXISTS.
TD_API TD_MUST_USE td_code td_registry_add_op(td_registry *registry, const td_signature *signature,
                                              td_error *error);

// One computation of one node. It belongs to the thread that runs `compute`, until that returns.
typedef struct td_kernel_context td_kernel_context;

#define TD_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))

// The type attribute `attr`, or each type of a list, must be in this set of TD_DTYPE_BITs.
typedef struct td_type_constraint {
  const char *attr;
  uint64_t dtypes;
} td_type_constraint;

// Set `struct_size` to sizeof the struct.
typedef struct td_kernel_def {
  size_t struct_size;
  const char *op;
  const char *device; // Its type; NULL is "CPU", whose kernels are the only ones that run.
  const td_type_constraint *constraints;
  size_t constraint_count;
  void *data;
  // Optional: makes the kernel of one node. `attrs` has the defaults filled in, and outlives the
  // kernel. Without this, the kernel is `data`.
  td_code (*create)(void *data, const char *node, td_attrs attrs, td_allocator *allocator,
                    void **out_kernel, td_error *error);
  // Gives every output. It may run on several threads at once. A failure's cause goes in
  // td_kernel_error.
  td_code (*compute)(void *kernel, td_kernel_context *context);
  void (*destroy)(void *kernel); // Optional.
} td_kernel_def;

// The op need not be known yet. Of two kernels that both fit a node, the later is taken. The texts
// and constraints are copied; `data` must outlive the registry. Fails with TD_INVALID_ARGUMENT if
// `op` or `compute` is missing.
TD_API TD_MUST_USE td_code td_registry_add_kernel(td_registry *registry, const td_kernel_def *def,
                                                  td_error *error);

// Inputs and outputs are numbered with their lists flattened. The inputs have the dtypes that the
// op declares. For an index that is out of range, these give an empty view, NULL or TD_NO_DTYPE.
// All that they return is borrowed until `compute` returns.
TD_API size_t td_kernel_input_count(const td_kernel_context *context);
TD_API size_t td_kernel_output_count(const td_kernel_context *context);
TD_API td_view td_kernel_input(const td_kernel_context *context, size_t index);
TD_API td_tensor *td_kernel_input_tensor(const td_kernel_context *context, size_t index);
TD_API td_dtype td_kernel_output_dtype(const td_kernel_context *context, size_t index);
TD_API td_attrs td_kernel_attrs(const td_kernel_context *context);

// It belongs to the context. The calls below put the cause of a failure there.
TD_API td_error *td_kernel_error(td_kernel_context *context);

// For scratch memory and for making tensors, under the executor's budget.
TD_API td_allocator *td_kernel_allocator(const td_kernel_context *context);

// A kernel that takes long looks at this now and then, and returns what it gives: TD_CANCELLED.
TD_API TD_MUST_USE td_code td_kernel_check_cancelled(td_kernel_context *context);

// Makes an output of this shape, whose data the kernel must then fill, a bool with 0 or 1. That is
// aligned to 64 bytes, or NULL if there is none. For strings, use td_kernel_set_output. Fails with
// TD_INVALID_ARGUMENT for a bad shape, and with TD_RESOURCE_EXHAUSTED.
TD_API TD_MUST_USE td_code td_kernel_allocate_output(td_kernel_context *context, size_t index,
                                                     size_t rank, const int64_t *dims,
                                                     void **out_data);

// The same, but the output takes over the memory of one of the `candidates`, a set of the first 64
// inputs as bits, if that has the same dtype and size and nobody else has it. Its view stays valid.
TD_API TD_MUST_USE td_code td_kernel_forward_or_allocate_output(td_kernel_context *context,
                                                                uint64_t candidates, size_t index,
                                                                size_t rank, const int64_t *dims,
                                                                void **out_data);

// Retains the tensor, which must have the output's dtype, or else this is TD_INVALID_ARGUMENT.
// Here and above, an output that the op lacks is TD_INTERNAL.
TD_API TD_MUST_USE td_code td_kernel_set_output(td_kernel_context *context, size_t index,
                                                td_tensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
