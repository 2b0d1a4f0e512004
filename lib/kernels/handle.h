// From a variable to the resource tensor that names it, and back.
#ifndef TD_KERNELS_HANDLE_H
#define TD_KERNELS_HANDLE_H

#include "graph/context.h"
#include "graph/variables.h"

// The `compute` of VarHandleOp.
td_code td_handle_compute(void *kernel, td_kernel_context *context);

// Gives a reference to the variable that an input names. If there is none, it makes one of the
// dtype `to_add`, or for TD_NO_DTYPE fails with TD_NOT_FOUND. The variable of another task is
// TD_UNIMPLEMENTED.
TD_MUST_USE td_code td_kernel_find_variable(td_kernel_context *context, size_t input,
                                            td_dtype to_add, td_variable **out_variable);

#endif
