// The formulas of the optimizers, as loops over contiguous elements.
#ifndef TD_KERNELS_RULES_H
#define TD_KERNELS_RULES_H

#include "kernels/access.h"
#include "kernels/loops.h"

enum { TD_MAX_RULE_SCALARS = 6 };

// Variables and scalars are in the order of the op's inputs.
typedef struct td_rule_operands {
  void *out[TD_MAX_UPDATED];
  const void *old[TD_MAX_UPDATED];
  const void *gradient;
  double scalars[TD_MAX_RULE_SCALARS];
  size_t scalar_count;
  bool option;
} td_rule_operands;

// Updates `count` elements from `first` on, by those of the gradient from `first_gradient` on.
typedef void td_rule_loop(const td_rule_operands *operands, uint64_t first, uint64_t first_gradient,
                          size_t count);

typedef struct td_rule {
  size_t variable_count;
  size_t gradient;    // Which input that is. In the sparse op, the indices come next.
  const char *option; // The op's bool attribute that changes the formula, if any.
  // Optional: refuses scalars for which the formula has no meaning.
  td_code (*check)(td_kernel_context *context, const td_rule_operands *operands);
  td_rule_loop *loops[TD_LOOP_DTYPES];
} td_rule;

extern const td_rule td_descent_rule, td_momentum_rule, td_keras_momentum_rule, td_adagrad_rule,
    td_adagrad_v2_rule, td_adadelta_rule, td_rms_rule, td_centered_rms_rule, td_adam_rule,
    td_amsgrad_rule, td_adamax_rule, td_ftrl_rule;

#endif
