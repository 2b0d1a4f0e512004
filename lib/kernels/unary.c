// Element-wise ops of one operand.
#include "kernels/elementary.h"
#include "kernels/loops.h"

#define FLOAT_LOOPS(name, value_f32, value_f64)                                                    \
  TD_UNARY_LOOP(name##_f32, float, float, value_f32)                                               \
  TD_UNARY_LOOP(name##_f64, double, double, value_f64)
#define NUMBER_LOOPS(name, type_i32, type_i64, value)                                              \
  FLOAT_LOOPS(name, value, value)                                                                  \
  TD_UNARY_LOOP(name##_i32, type_i32, type_i32, value)                                             \
  TD_UNARY_LOOP(name##_i64, type_i64, type_i64, value)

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
FLOAT_LOOPS(logarithm, td_log(x), log(x))
FLOAT_LOOPS(tangent, td_tanh(x), tanh(x))
FLOAT_LOOPS(sigmoid, 1 / (1 + td_exp(-x)), 1 / (1 + exp(-x)))
TD_UNARY_LOOP(not_bool, uint8_t, uint8_t, x ^ 1)

typedef struct job {
  td_unary_loop *loop;
  const char *x;
  char *out;
  size_t item_size;
} job;

static void run_range(void *argument, uint64_t begin, uint64_t end) {
  const job *work = argument;
  uint64_t offset = begin * work->item_size;
  work->loop(work->out + offset, work->x + offset, (size_t)(end - begin));
}

// The kernel is a table of loops, by dtype.
static td_code compute_unary(void *kernel, td_kernel_context *context) {
  td_unary_loop *const *loops = kernel;
  td_view x = td_kernel_input(context, 0);
  void *out;
  TD_TRY(td_kernel_forward_or_allocate_output(context, 1, 0, x.rank, x.dims, &out));
  job work = {loops[x.dtype], x.data, out, td_dtype_size(x.dtype)};
  return td_kernel_parallel_for(context, td_view_count(&x), TD_GRAIN, run_range, &work);
}

#define LOOPS(...) ((td_unary_loop *const[TD_LOOP_DTYPES]){__VA_ARGS__})
#define UNARY(op_name, input, output, types, kind, loop)                                           \
  {                                                                                                \
    .name = (op_name), .inputs = input ": T", .outputs = output ": T", .attrs = "T: {" types "}",  \
    .compute = compute_unary, .data = LOOPS(TD_##kind##_LOOPS(loop)), .dtypes = TD_##kind##_DTYPES \
  }
#define INEXACT TD_FLOAT_NAMES ", " TD_COMPLEX_NAMES

const td_builtin td_unary_ops[] = {
    UNARY("Neg", "x", "y", INEXACT ", " TD_SIGNED_NAMES, NUMBER, negate),
    UNARY("Abs", "x", "y", TD_FLOAT_NAMES ", " TD_SIGNED_NAMES, NUMBER, absolute),
    UNARY("Square", "x", "y", "realnumbertype, " TD_COMPLEX_NAMES, NUMBER, square),
    UNARY("Sqrt", "x", "y", INEXACT, FLOAT, root),
    UNARY("Rsqrt", "x", "y", INEXACT, FLOAT, inverse_root),
    UNARY("Exp", "x", "y", INEXACT, FLOAT, exponential),
    UNARY("Log", "x", "y", INEXACT, FLOAT, logarithm),
    UNARY("Tanh", "x", "y", INEXACT, FLOAT, tangent),
    UNARY("Sigmoid", "x", "y", INEXACT, FLOAT, sigmoid),
    UNARY("Relu", "features", "activations", "realnumbertype, qint8", NUMBER, relu),
    UNARY("Relu6", "features", "activations", "realnumbertype", NUMBER, relu6),
    {.name = "LogicalNot",
     .inputs = "x: bool",
     .outputs = "y: bool",
     .compute = compute_unary,
     .data = LOOPS([TD_BOOL] = not_bool)},
    {0},
};
