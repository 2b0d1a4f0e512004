// Einsum's equation, such as "...ij,jk->...ik", matched with the shapes of its operands.
#ifndef TD_RUNTIME_KERNELS_MATH_EQUATION_H
#define TD_RUNTIME_KERNELS_MATH_EQUATION_H

#include "runtime/kernels/support/shape.h"

// A label is an ASCII letter, or else stands for one of the axes that an ellipsis covers. Those are
// numbered from the last, since they broadcast.
typedef uint16_t td_label;
enum { TD_LAST_ELLIPSIS_LABEL = 128, TD_LABEL_END = TD_LAST_ELLIPSIS_LABEL + TD_MAX_RANK };

// The labels of one tensor's axes, or any other list of labels.
typedef struct td_labels {
  size_t count;
  td_label items[TD_LABEL_END];
} td_labels;

typedef struct td_equation {
  td_labels inputs[2];
  td_labels output;
  // The length of each label's axes, or -1 for a label that no input has. Under an ellipsis, an
  // input's axis may have length 1 instead.
  int64_t lengths[TD_LABEL_END];
} td_equation;

// Reads the kernel's attribute `equation`, and checks the kernel's inputs against it. Fails with
// TD_INVALID_ARGUMENT.
TD_MUST_USE td_code td_equation_read(td_kernel_context *context, td_equation *out_equation);

#endif
