// Element-wise ops of one operand.
#include "runtime/kernels/math/elementary.h"
#include "runtime/kernels/math/formula.h"

#define FLOAT_LOOPS(name, value_f32, value_f64)                                                    \
  TD_UNARY_LOOP(name##_f32, float, float, value_f32)                                               \
  TD_UNARY_LOOP(name##_f64, double, double, value_f64)
#define NUMBER_LOOPS(name, type_i32, type_i64, value)                                              \
  FLOAT_LOOPS(name, value, value)                                                                  \
  TD_UNARY_LOOP(name##_i32, type_i32, type_i32, value)                                             \
  TD_UNARY_LOOP(name##_i64, type_i64, type_i64, value)
#define TEST_LOOPS(name, value)                                                                    \
  TD_UNARY_LOOP(name##_f32, float, uint8_t, value)                                                 \
  TD_UNARY_LOOP(name##_f64, double, uint8_t, value)

NUMBER_LOOPS(negate, uint32_t, uint64_t, -x)
NUMBER_LOOPS(square, uint32_t, uint64_t, (x * x))
NUMBER_LOOPS(relu, int32_t, int64_t, x <= 0 ? 0 : x) // Written so that NaN passes.
NUMBER_LOOPS(relu6, int32_t, int64_t, x <= 0 ? 0 : (x > 6 ? 6 : x))
FLOAT_LOOPS(absolute, fabsf(x), fabs(x))
TD_UNARY_LOOP(absolute_i32, uint32_t, uint32_t, (int32_t)x < 0 ? -x : x)
TD_UNARY_LOOP(absolute_i64, uint64_t, uint64_t, (int64_t)x < 0 ? -x : x)
FLOAT_LOOPS(root, sqrtf(x), sqrt(x))
FLOAT_LOOPS(inverse_root, 1 / sqrtf(x), 1 / sqrt(x))
FLOAT_LOOPS(exponential, td_exp(x), exp(x))
FLOAT_LOOPS(logarithm, td_logarithm(x), log(x))
FLOAT_LOOPS(hyperbolic_tangent, td_tanh(x), tanh(x))
FLOAT_LOOPS(sigmoid, 1 / (1 + td_exp(-x)), 1 / (1 + exp(-x)))
FLOAT_LOOPS(reciprocal, 1 / x, 1 / x)
FLOAT_LOOPS(logarithm_1p, log1pf(x), log1p(x))
FLOAT_LOOPS(exponential_m1, expm1f(x), expm1(x))
FLOAT_LOOPS(sine, sinf(x), sin(x))
FLOAT_LOOPS(cosine, cosf(x), cos(x))
FLOAT_LOOPS(error_function, erff(x), erf(x))
FLOAT_LOOPS(error_complement, erfcf(x), erfc(x))
FLOAT_LOOPS(round_down, floorf(x), floor(x))
FLOAT_LOOPS(round_up, ceilf(x), ceil(x))
FLOAT_LOOPS(round_to_even, rintf(x), rint(x))
NUMBER_LOOPS(sign, int32_t, int64_t, x > 0 ? 1 : (x < 0 ? -1 : (x == 0 ? 0 : x)))
TEST_LOOPS(is_finite, isfinite(x) != 0)
TEST_LOOPS(is_infinite, isinf(x) != 0)
TEST_LOOPS(is_nan, isnan(x) != 0)
TD_UNARY_LOOP(not_bool, uint8_t, uint8_t, x ^ 1)

enum { MAX_COMPOSED = 256 };

typedef struct job {
  td_unary_loop *const *loops; // Each loop takes the results of the previous loop.
  size_t loop_count;
  const char *x;
  char *out;
  size_t item_size;
  size_t out_item_size;
} job;

static void run_range(void *argument, uint64_t begin, uint64_t end) {
  const job *work = argument;
  const char *x = work->x + begin * work->item_size;
  char *out = work->out + begin * work->out_item_size;
  for (size_t i = 0; i < work->loop_count; i++)
    work->loops[i](out, i ? out : x, (size_t)(end - begin));
}

static td_code run_loops(td_kernel_context *context, td_unary_loop *const *loops, size_t count) {
  td_view x = td_kernel_input(context, 0);
  void *out;
  TD_TRY(td_kernel_forward_or_allocate_output(context, 1, 0, x.rank, x.dims, &out));
  job work = {loops,
              count,
              x.data,
              out,
              td_dtype_size(x.dtype),
              td_dtype_size(td_kernel_output_dtype(context, 0))};
  return td_kernel_parallel_for(context, td_view_count(&x), TD_GRAIN, run_range, &work);
}

// The kernel is a table of loops, by dtype.
static td_code compute_unary(void *kernel, td_kernel_context *context) {
  td_unary_loop *loop = ((td_unary_loop *const *)kernel)[td_kernel_output_dtype(context, 0)];
  // td_formula_applies is always true for a deferred input, so run_loops never sees one.
  if (td_formula_applies(context)) return td_formula_extend(context, (td_formula){.unary = loop});
  return run_loops(context, &loop, 1);
}

// As compute_unary, for the ops that give a bool for each float.
static td_code compute_test(void *kernel, td_kernel_context *context) {
  return run_loops(context, (td_unary_loop *const *)kernel + td_kernel_input(context, 0).dtype, 1);
}

static td_unary_loop *find_loop(td_span name, td_dtype dtype) {
  for (const td_builtin *op = td_unary_ops; op->name; op++) {
    if (op->compute == compute_unary && td_span_is(name, op->name))
      return ((td_unary_loop *const *)op->data)[dtype];
  }
  return NULL;
}

// TensorFlow's graph optimiser replaces a chain of unary ops with this op.
static td_code compute_composition(void *kernel, td_kernel_context *context) {
  (void)kernel;
  const td_attr *names = td_kernel_attr(context, "op_names");
  if (names->count == 0 || names->count > MAX_COMPOSED)
    return td_kernel_refuse(context, "op_names must name 1 to %d ops, not %zu", MAX_COMPOSED,
                            names->count);
  td_unary_loop *loops[MAX_COMPOSED];
  for (size_t i = 0; i < names->count; i++) {
    td_span name = {names->values[i].string.data, names->values[i].string.size};
    loops[i] = find_loop(name, td_kernel_output_dtype(context, 0));
    if (!loops[i])
      return td_kernel_fail(context, TD_NOT_FOUND, "tensord has no element-wise op %s for floats",
                            td_quote_span(name).text);
  }
  return run_loops(context, loops, names->count);
}

#define LOOPS(...) ((td_unary_loop *const[TD_LOOP_DTYPES]){__VA_ARGS__})
#define UNARY(op_name, input, output, types, kind, loop)                                           \
  {                                                                                                \
    .name = (op_name), .inputs = input ": T", .outputs = output ": T", .attrs = "T: {" types "}",  \
    .compute = compute_unary, .data = LOOPS(TD_##kind##_LOOPS(loop)),                              \
    .dtypes = TD_##kind##_DTYPES, .takes_deferred = true                                           \
  }
#define TEST(loop)                                                                                 \
  "x: T", "y: bool", "T: {" TD_FLOAT_NAMES "}",                                                    \
      .compute = compute_test, .data = LOOPS(TD_FLOAT_LOOPS(loop)), .dtypes = TD_FLOAT_DTYPES
#define INEXACT TD_FLOAT_NAMES ", " TD_COMPLEX_NAMES

const td_builtin td_unary_ops[] = {
    UNARY("Neg", "x", "y", INEXACT ", " TD_SIGNED_NAMES, NUMBER, negate),
    UNARY("Abs", "x", "y", TD_FLOAT_NAMES ", " TD_SIGNED_NAMES, NUMBER, absolute),
    UNARY("Square", "x", "y", "realnumbertype, " TD_COMPLEX_NAMES, NUMBER, square),
    UNARY("Sqrt", "x", "y", INEXACT, FLOAT, root),
    UNARY("Rsqrt", "x", "y", INEXACT, FLOAT, inverse_root),
    UNARY("Exp", "x", "y", INEXACT, FLOAT, exponential),
    UNARY("Log", "x", "y", INEXACT, FLOAT, logarithm),
    UNARY("Tanh", "x", "y", INEXACT, FLOAT, hyperbolic_tangent),
    UNARY("Sigmoid", "x", "y", INEXACT, FLOAT, sigmoid),
    UNARY("Reciprocal", "x", "y", INEXACT ", " TD_SIGNED_NAMES, FLOAT, reciprocal),
    UNARY("Log1p", "x", "y", INEXACT, FLOAT, logarithm_1p),
    UNARY("Expm1", "x", "y", INEXACT, FLOAT, exponential_m1),
    UNARY("Sin", "x", "y", INEXACT, FLOAT, sine),
    UNARY("Cos", "x", "y", INEXACT, FLOAT, cosine),
    UNARY("Erf", "x", "y", TD_FLOAT_NAMES, FLOAT, error_function),
    UNARY("Erfc", "x", "y", TD_FLOAT_NAMES, FLOAT, error_complement),
    UNARY("Floor", "x", "y", TD_FLOAT_NAMES, FLOAT, round_down),
    UNARY("Ceil", "x", "y", TD_FLOAT_NAMES, FLOAT, round_up),
    UNARY("Round", "x", "y", INEXACT ", " TD_SIGNED_NAMES, FLOAT, round_to_even),
    UNARY("Sign", "x", "y", INEXACT ", " TD_SIGNED_NAMES, NUMBER, sign),
    UNARY("Relu", "features", "activations", "realnumbertype, qint8", NUMBER, relu),
    UNARY("Relu6", "features", "activations", "realnumbertype", NUMBER, relu6),
    {"IsFinite", TEST(is_finite)},
    {"IsInf", TEST(is_infinite)},
    {"IsNan", TEST(is_nan)},
    {.name = "LogicalNot",
     .inputs = "x: bool",
     .outputs = "y: bool",
     .compute = compute_unary,
     .data = LOOPS([TD_BOOL] = not_bool)},
    {"_UnaryOpsComposition", "x: T", "y: T", "T: {half, float, double}; op_names: list(string)",
     .compute = compute_composition, .dtypes = TD_FLOAT_DTYPES},
    {0},
};
