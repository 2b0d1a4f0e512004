// Each formula makes one pass over its variables, and rounds in the order that TensorFlow does.
#include "kernels/rules.h"

#include <tgmath.h>

// In a formula, `g` is an element of the gradient, and these are the same one of the variable `n`.
// A variable that is given twice has one place for all four, so the statements see each other.
#define OLD(n) old[n][first + i]
#define NEW(n) out[n][first + i]

// `SCALARS` declares the formula's constants, from the array `s`. The loop is compiled for each
// value of `option`, since GCC does not vectorise it while that is unknown.
#define LOOP(name, type, SCALARS, FORMULA)                                                         \
  TD_INLINE void name##_for(const td_rule_operands *operands, uint64_t first,                      \
                            uint64_t first_gradient, size_t count,                                 \
                            __attribute__((unused)) bool option) {                                 \
    typedef type real;                                                                             \
    const double *s = operands->scalars;                                                           \
    const real *gradient = (const real *)operands->gradient + first_gradient;                      \
    real *const out[] = {operands->out[0], operands->out[1], operands->out[2], operands->out[3]};  \
    const real *const old[] = {operands->old[0], operands->old[1], operands->old[2],               \
                               operands->old[3]};                                                  \
    SCALARS;                                                                                       \
    TD_SIMD                                                                                        \
    for (size_t i = 0; i < count; i++) {                                                           \
      const real g = gradient[i];                                                                  \
      FORMULA;                                                                                     \
    }                                                                                              \
  }                                                                                                \
  TD_VECTORISED static void name(const td_rule_operands *operands, uint64_t first,                 \
                                 uint64_t first_gradient, size_t count) {                          \
    if (operands->option)                                                                          \
      name##_for(operands, first, first_gradient, count, true);                                    \
    else                                                                                           \
      name##_for(operands, first, first_gradient, count, false);                                   \
  }
#define RULE(name, SCALARS, FORMULA, ...)                                                          \
  LOOP(name##_f32, float, SCALARS, FORMULA)                                                        \
  LOOP(name##_f64, double, SCALARS, FORMULA)                                                       \
  const td_rule td_##name##_rule = {__VA_ARGS__, .loops = {TD_FLOAT_LOOPS(name)}}
#define SCALAR(name, index) const real name = (real)s[index]

#define DESCENT NEW(0) = OLD(0) - g * rate
RULE(descent, SCALAR(rate, 0), DESCENT, .variable_count = 1, .gradient = 2);

#define MOMENTUM_SCALARS                                                                           \
  SCALAR(rate, 0);                                                                                 \
  SCALAR(momentum, 1)
#define MOMENTUM                                                                                   \
  NEW(1) = OLD(1) * momentum + g;                                                                  \
  NEW(0) = OLD(0) - (option ? g * rate + NEW(1) * momentum * rate : NEW(1) * rate)
#define KERAS_MOMENTUM                                                                             \
  NEW(1) = OLD(1) * momentum - g * rate;                                                           \
  NEW(0) = OLD(0) + (option ? NEW(1) * momentum - g * rate : NEW(1))
RULE(momentum, MOMENTUM_SCALARS, MOMENTUM, .variable_count = 2, .gradient = 3,
     .option = "use_nesterov");
RULE(keras_momentum, MOMENTUM_SCALARS, KERAS_MOMENTUM, .variable_count = 2, .gradient = 3,
     .option = "use_nesterov");

#define ADAGRAD_V2_SCALARS                                                                         \
  SCALAR(rate, 0);                                                                                 \
  SCALAR(epsilon, 1)
#define ACCUMULATE NEW(1) = OLD(1) + (option ? g * g : 0)
#define ADAGRAD                                                                                    \
  ACCUMULATE;                                                                                      \
  NEW(0) = OLD(0) - g * rate * (1 / sqrt(NEW(1)))
#define ADAGRAD_V2                                                                                 \
  ACCUMULATE;                                                                                      \
  NEW(0) = OLD(0) - g * rate / (sqrt(NEW(1)) + epsilon)
RULE(adagrad, SCALAR(rate, 0), ADAGRAD, .variable_count = 2, .gradient = 3,
     .option = "update_slots");
RULE(adagrad_v2, ADAGRAD_V2_SCALARS, ADAGRAD_V2, .variable_count = 2, .gradient = 4,
     .option = "update_slots");

#define ADADELTA_SCALARS                                                                           \
  SCALAR(rate, 0);                                                                                 \
  SCALAR(rho, 1);                                                                                  \
  SCALAR(epsilon, 2)
#define ADADELTA                                                                                   \
  NEW(1) = OLD(1) * rho + g * g * (1 - rho);                                                       \
  const real step = sqrt(OLD(2) + epsilon) * (1 / sqrt(NEW(1) + epsilon)) * g;                     \
  NEW(0) = OLD(0) - step * rate;                                                                   \
  NEW(2) = OLD(2) * rho + step * step * (1 - rho)
RULE(adadelta, ADADELTA_SCALARS, ADADELTA, .variable_count = 3, .gradient = 6);

// Moves a running mean toward a value.
#define AVERAGE(n, value, decay) NEW(n) = OLD(n) + ((value)-OLD(n)) * (1 - (decay))

#define RMS_SCALARS                                                                                \
  SCALAR(rate, 0);                                                                                 \
  SCALAR(rho, 1);                                                                                  \
  SCALAR(momentum, 2);                                                                             \
  SCALAR(epsilon, 3)
#define RMS                                                                                        \
  AVERAGE(1, (g * g), rho);                                                                        \
  NEW(2) = OLD(2) * momentum + g * rate / sqrt(NEW(1) + epsilon);                                  \
  NEW(0) = OLD(0) - NEW(2)
#define CENTERED_RMS                                                                               \
  AVERAGE(2, (g * g), rho);                                                                        \
  AVERAGE(1, g, rho);                                                                              \
  NEW(3) = OLD(3) * momentum + g * rate / sqrt(NEW(2) - NEW(1) * NEW(1) + epsilon);                \
  NEW(0) = OLD(0) - NEW(3)
RULE(rms, RMS_SCALARS, RMS, .variable_count = 3, .gradient = 7);
RULE(centered_rms, RMS_SCALARS, CENTERED_RMS, .variable_count = 4, .gradient = 8);

#define ADAM_SCALARS                                                                               \
  const real rate = (real)s[2] * sqrt(1 - (real)s[1]) / (1 - (real)s[0]);                          \
  SCALAR(beta1, 3);                                                                                \
  SCALAR(beta2, 4);                                                                                \
  SCALAR(epsilon, 5)
#define ADAM                                                                                       \
  AVERAGE(1, g, beta1);                                                                            \
  AVERAGE(2, (g * g), beta2);                                                                      \
  const real direction = option ? g * (1 - beta1) + beta1 * NEW(1) : NEW(1);                       \
  NEW(0) = OLD(0) - direction * rate / (sqrt(NEW(2)) + epsilon)
#define AMSGRAD                                                                                    \
  AVERAGE(1, g, beta1);                                                                            \
  AVERAGE(2, (g * g), beta2);                                                                      \
  NEW(3) = OLD(3) < NEW(2) ? NEW(2) : OLD(3);                                                      \
  NEW(0) = OLD(0) - NEW(1) * rate / (sqrt(NEW(3)) + epsilon)
RULE(adam, ADAM_SCALARS, ADAM, .variable_count = 3, .gradient = 9, .option = "use_nesterov");
RULE(amsgrad, ADAM_SCALARS, AMSGRAD, .variable_count = 4, .gradient = 10);

#define ADAMAX_SCALARS                                                                             \
  const real rate = (real)s[1] / (1 - (real)s[0]);                                                 \
  SCALAR(beta1, 2);                                                                                \
  SCALAR(beta2, 3);                                                                                \
  SCALAR(epsilon, 4)
#define ADAMAX                                                                                     \
  AVERAGE(1, g, beta1);                                                                            \
  const real decayed = beta2 * OLD(2);                                                             \
  NEW(2) = decayed < fabs(g) ? fabs(g) : decayed;                                                  \
  NEW(0) = OLD(0) - rate * (NEW(1) / (NEW(2) + epsilon))
RULE(adamax, ADAMAX_SCALARS, ADAMAX, .variable_count = 3, .gradient = 8);

// The scalars are the rate, l1, l2, the shrinkage if the op has one, and the rate's power.
static td_code check_ftrl(td_kernel_context *context, const td_rule_operands *operands) {
  const double *s = operands->scalars;
  size_t last = operands->scalar_count - 1;
  if (!(s[0] > 0 || (s[0] == 0 && operands->option)))
    return td_kernel_refuse(context, "lr is %g, but must be positive", s[0]);
  for (size_t i = 1; i < last; i++) {
    if (!(s[i] >= 0))
      return td_kernel_refuse(context, "a regularization strength is %g, but must not be negative",
                              s[i]);
  }
  if (s[last] <= 0) return TD_OK;
  return td_kernel_refuse(context, "lr_power is %g, but must not be positive", s[last]);
}

// With the option, the linear slot is kept multiplied by the rate.
#define FTRL_SCALARS                                                                               \
  const real scale = option ? (real)s[0] : 1;                                                      \
  const real divisor = option ? 1 : (real)s[0];                                                    \
  const real l1 = (real)s[1] * scale;                                                              \
  const real l2 = (real)s[2] * scale;                                                              \
  const real shrinkage = operands->scalar_count > 4 ? (real)s[3] : 0;                              \
  __attribute__((unused)) SCALAR(power, operands->scalar_count - 1)
#define FTRL(RAISE)                                                                                \
  const real before = RAISE(OLD(1));                                                               \
  NEW(1) = OLD(1) + g * g;                                                                         \
  const real after = RAISE(NEW(1));                                                                \
  NEW(2) = OLD(2) + ((g + 2 * shrinkage * OLD(0)) * scale - (after - before) / divisor * OLD(0));  \
  NEW(0) = fabs(NEW(2)) > l1 ? (copysign(l1, NEW(2)) - NEW(2)) / (after / divisor + 2 * l2) : 0
#define ANY_POWER(x) pow(x, -power)
// Only the usual power, a root, can be vectorised.
#define FTRL_LOOP(suffix, type)                                                                    \
  LOOP(ftrl_root_##suffix, type, FTRL_SCALARS, FTRL(sqrt))                                         \
  LOOP(ftrl_power_##suffix, type, FTRL_SCALARS, FTRL(ANY_POWER))                                   \
  static void ftrl_##suffix(const td_rule_operands *operands, uint64_t first,                      \
                            uint64_t first_gradient, size_t count) {                               \
    bool is_root = operands->scalars[operands->scalar_count - 1] == -0.5;                          \
    (is_root ? ftrl_root_##suffix : ftrl_power_##suffix)(operands, first, first_gradient, count);  \
  }
FTRL_LOOP(f32, float)
FTRL_LOOP(f64, double)
const td_rule td_ftrl_rule = {.variable_count = 3,
                              .gradient = 3,
                              .option = "multiply_linear_by_lr",
                              .check = check_ftrl,
                              .loops = {TD_FLOAT_LOOPS(ftrl)}};
