// Arithmetic on float16 and bfloat16, the two "half" dtypes. No kernel has loops for them: values
// are widened to float32, the float32 loops run, and each result is rounded once.
#ifndef TD_RUNTIME_KERNELS_SUPPORT_HALF_H
#define TD_RUNTIME_KERNELS_SUPPORT_HALF_H

#include "runtime/kernels/support/loops.h"

#define TD_HALF_DTYPES (TD_DTYPE_BIT(TD_FLOAT16) | TD_DTYPE_BIT(TD_BFLOAT16))

static inline bool td_is_half(td_dtype dtype) {
  return dtype == TD_FLOAT16 || dtype == TD_BFLOAT16;
}

// Returns the dtype whose loops serve for `dtype`.
static inline td_dtype td_loop_dtype(td_dtype dtype) {
  return td_is_half(dtype) ? TD_FLOAT32 : dtype;
}

// The `compute` of a kernel whose data is a stateless td_builtin that takes float32. It runs that
// builtin on float32 copies of the half inputs, and narrows the outputs.
td_code td_half_compute(void *builtin, td_kernel_context *context);

// A variable is changed in place, and often only in a few rows. So an update does not copy whole
// tensors, but uses the next two functions, which widen one block at a time.

enum { TD_MAX_HALF_ARRAYS = 5 };

typedef struct td_half_array {
  const void *from;
  void *to; // Where the changed values go, which may be `from`. NULL if the array is only read.
} td_half_array;

// Changes `count` elements of each block in place.
typedef void td_block_function(const void *argument, float *const blocks[], size_t count);

// Calls `visit` on blocks that together cover `count` elements of each array.
void td_half_visit(td_dtype dtype, const td_half_array *arrays, size_t array_count, size_t count,
                   td_block_function *visit, const void *argument);

// Runs a loop of td_loop_dtype(dtype) on elements of `dtype`, which need not be a half dtype.
void td_loop_run(td_dtype dtype, td_binary_loop *loop, void *out, const void *x, const void *y,
                 size_t count);

#endif
