// A chain of element-wise ops on large floats makes one pass over memory. A kernel whose result has
// one reader, which takes formulas, gives it a deferred tensor that says how to compute it. The
// last kernel of the chain does all the work, a block at a time, with the loops that each would
// have used.
#ifndef TD_KERNELS_FORMULA_H
#define TD_KERNELS_FORMULA_H

#include "kernels/loops.h"
#include "tensor/tensor.h"

// A loop, and its operands. Each of those has the result's shape and may be deferred, or else has
// one element.
typedef struct td_formula {
  td_unary_loop *unary;
  td_binary_loop *binary; // Or this.
  td_tensor *operands[2];
} td_formula;

// Returns NULL unless the tensor is deferred.
const td_formula *td_formula_of(const td_tensor *tensor);

// Whether an element-wise kernel should leave its work to td_formula_extend. If not, it must call
// td_formula_settle_inputs before it reads any data.
bool td_formula_suits(td_kernel_context *context);

// Gives the output of a loop on the kernel's inputs, which it takes over.
TD_MUST_USE td_code td_formula_extend(td_kernel_context *context, td_formula loop);

// Computes each input that is deferred.
TD_MUST_USE td_code td_formula_settle_inputs(td_kernel_context *context);

// `out` may be the data of an operand at any depth.
typedef struct td_evaluation {
  const td_formula *formula;
  void *out;
} td_evaluation;

// Its argument is a td_evaluation.
td_range_function td_formula_evaluate;

// These two take any tensor, and look at it or else at what it is to be computed from.

// How many references to `leaf` that holds.
unsigned td_formula_count_uses(const td_tensor *tensor, const td_tensor *leaf);

// Returns one of its shape that nobody else holds, or NULL.
td_tensor *td_formula_find_spare(td_tensor *tensor);

#endif
