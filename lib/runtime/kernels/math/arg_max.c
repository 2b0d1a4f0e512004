// ArgMax and ArgMin.
#include <float.h>

#include "runtime/kernels/support/loops.h"
#include "tensor/view.h"

typedef uint64_t search(const void *elements, uint64_t count, uint64_t stride);

// Finds the first of the best elements. As in TensorFlow, an element counts only if it beats the
// worst finite value, so NaN never counts.
#define SEARCH(name, type, beats, worst)                                                           \
  static uint64_t name(const void *elements, uint64_t count, uint64_t stride) {                    \
    type best = (worst);                                                                           \
    uint64_t found = 0;                                                                            \
    for (uint64_t i = 0; i < count; i++) {                                                         \
      type x = ((const type *)elements)[i * stride];                                               \
      found = x beats best ? i : found;                                                            \
      best = x beats best ? x : best;                                                              \
    }                                                                                              \
    return found;                                                                                  \
  }
#define SEARCHES(suffix, type, least, most)                                                        \
  SEARCH(greatest_##suffix, type, >, least)                                                        \
  SEARCH(least_##suffix, type, <, most)

SEARCHES(f32, float, -FLT_MAX, FLT_MAX)
SEARCHES(f64, double, -DBL_MAX, DBL_MAX)
SEARCHES(i32, int32_t, INT32_MIN, INT32_MAX)
SEARCHES(i64, int64_t, INT64_MIN, INT64_MAX)
SEARCHES(bool, uint8_t, 0, 1)

static search *const maxima[TD_LOOP_DTYPES] = {TD_NUMBER_LOOPS(greatest), [TD_BOOL] =
                                                                              greatest_bool};
static search *const minima[TD_LOOP_DTYPES] = {TD_NUMBER_LOOPS(least), [TD_BOOL] = least_bool};

typedef struct job {
  search *find;
  td_view input;
  uint64_t length; // The length of the searched axis.
  uint64_t stride;
  char *out;
  size_t index_size;
} job;

static void search_range(void *argument, uint64_t begin, uint64_t end) {
  const job *work = argument;
  size_t item_size = td_dtype_size(work->input.dtype);
  for (uint64_t i = begin; i < end; i++) {
    uint64_t first = i / work->stride * work->stride * work->length + i % work->stride;
    const char *elements = (const char *)work->input.data + first * item_size;
    uint64_t found = work->find(elements, work->length, work->stride);
    memcpy(work->out + i * work->index_size, &found, work->index_size);
  }
}

// The kernel is a table of searches, by dtype.
static td_code compute_search(void *searches, td_kernel_context *context) {
  td_view input = td_kernel_input(context, 0);
  int64_t dimension;
  size_t axis;
  TD_TRY(td_kernel_read_scalar(context, 1, "dimension", &dimension));
  TD_TRY(td_kernel_axis(context, dimension, input.rank, &axis));
  if (input.dims[axis] == 0)
    return td_kernel_refuse(context, "axis %zu of shape %s is empty, so there is nothing to choose",
                            axis, td_view_shape_text(&input).text);
  td_shape shape = {.rank = input.rank - 1};
  for (size_t i = 0; i < shape.rank; i++)
    shape.dims[i] = input.dims[i < axis ? i : i + 1];
  void *out;
  TD_TRY(td_kernel_allocate_output(context, 0, shape.rank, shape.dims, &out));
  if (!out) return TD_OK;
  job work = {.find = ((search *const *)searches)[input.dtype],
              .input = input,
              .length = (uint64_t)input.dims[axis],
              .stride = td_dims_count(shape.rank - axis, shape.dims + axis),
              .out = out,
              .index_size = td_dtype_size(td_kernel_output_dtype(context, 0))};
  return td_kernel_parallel_for(context, td_dims_count(shape.rank, shape.dims),
                                td_grain(work.length), search_range, &work);
}

#define ARG(axis_types, output_types, searches)                                                    \
  "input: T; dimension: Tidx", "output: output_type",                                              \
      "T: {realnumbertype, quantizedtype, bool}; Tidx: {" axis_types "} = DT_INT32; "              \
      "output_type: {" output_types "} = DT_INT64",                                                \
      .compute = compute_search, .data = (searches),                                               \
      .dtypes = TD_NUMBER_DTYPES | TD_DTYPE_BIT(TD_BOOL)

const td_builtin td_arg_max_ops[] = {
    {"ArgMax", ARG("int16, int32, int64", "int16, uint16, int32, int64", maxima)},
    {"ArgMin", ARG("int32, int64", "int32, int64", minima)},
    {0},
};
