// Cast's conversion, for the kernels that compute in another dtype than their inputs have.
#ifndef TD_RUNTIME_KERNELS_MATH_CAST_H
#define TD_RUNTIME_KERNELS_MATH_CAST_H

#include "runtime/executor/context.h"

// Writes the input's elements to `out` as `dtype`. Both dtypes must have a td_converter. Fails only
// if the run is cancelled.
TD_MUST_USE td_code td_kernel_cast(td_kernel_context *context, const td_view *input, td_dtype dtype,
                                   void *out);

#endif
