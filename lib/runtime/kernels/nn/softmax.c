// Softmax, LogSoftmax and the two cross-entropies, each of which takes a row of logits at a time;
// and L2Loss.
#include <inttypes.h>

#include "runtime/kernels/math/elementary.h"
#include "runtime/kernels/support/items.h"
#include "runtime/kernels/support/loops.h"
#include "tensor/view.h"

typedef enum variant { SOFTMAX, LOG_SOFTMAX, CROSS_ENTROPY, SPARSE_CROSS_ENTROPY } variant;

typedef struct job {
  variant variant;
  const void *logits;
  td_view labels; // Of the logits' shape, or for SPARSE_CROSS_ENTROPY a class for each row.
  void *out;      // Only for SOFTMAX may it be `logits`.
  void *losses;
  size_t classes;
} job;

// Subtracting the greatest logit keeps the exponentials from overflowing. A NaN spreads to the
// whole row through the sum. A cross-entropy's `out` is its gradient: the softmax less the labels.
#define ROWS(name, type, exponential)                                                              \
  TD_VECTORISED static void name(void *argument, uint64_t begin, uint64_t end) {                   \
    typedef type element;                                                                          \
    const job work = *(const job *)argument;                                                       \
    for (uint64_t row = begin; row < end; row++) {                                                 \
      const element *x = (const element *)work.logits + row * work.classes;                        \
      element *y = (element *)work.out + row * work.classes;                                       \
      element most = x[0];                                                                         \
      double sum = 0;                                                                              \
      TD_SIMD_FOLD(max : most)                                                                     \
      for (size_t i = 0; i < work.classes; i++) {                                                  \
        most = x[i] > most ? x[i] : most;                                                          \
      }                                                                                            \
      TD_SIMD                                                                                      \
      for (size_t i = 0; i < work.classes; i++)                                                    \
        y[i] = exponential(x[i] - most);                                                           \
      TD_SIMD_FOLD(+ : sum)                                                                        \
      for (size_t i = 0; i < work.classes; i++)                                                    \
        sum += y[i];                                                                               \
      element log_sum = work.variant == SOFTMAX ? 0 : (element)log(sum);                           \
      if (work.variant == LOG_SOFTMAX) {                                                           \
        TD_SIMD                                                                                    \
        for (size_t i = 0; i < work.classes; i++)                                                  \
          y[i] = x[i] - most - log_sum;                                                            \
        continue;                                                                                  \
      }                                                                                            \
      element share = (element)(1 / sum);                                                          \
      TD_SIMD                                                                                      \
      for (size_t i = 0; i < work.classes; i++)                                                    \
        y[i] *= share;                                                                             \
      if (work.variant == SPARSE_CROSS_ENTROPY) {                                                  \
        int64_t label = td_view_index(&work.labels, row);                                          \
        ((element *)work.losses)[row] = log_sum - (x[label] - most);                               \
        y[label] -= 1;                                                                             \
      } else if (work.variant == CROSS_ENTROPY) {                                                  \
        const element *labels = (const element *)work.labels.data + row * work.classes;            \
        double loss = 0;                                                                           \
        TD_SIMD_FOLD(+ : loss)                                                                     \
        for (size_t i = 0; i < work.classes; i++) {                                                \
          loss += labels[i] * (log_sum - (x[i] - most));                                           \
          y[i] -= labels[i];                                                                       \
        }                                                                                          \
        ((element *)work.losses)[row] = (element)loss;                                             \
      }                                                                                            \
    }                                                                                              \
  }

ROWS(rows_f32, float, td_exp)
ROWS(rows_f64, double, exp)

static td_code run_rows(td_kernel_context *context, job *work, uint64_t rows) {
  bool is_single = td_kernel_output_dtype(context, 0) == TD_FLOAT32;
  return td_kernel_parallel_for(context, rows, td_grain(work->classes),
                                is_single ? rows_f32 : rows_f64, work);
}

static td_code compute_softmax(void *kernel, td_kernel_context *context) {
  td_view logits = td_kernel_input(context, 0);
  if (logits.rank == 0) return td_kernel_refuse(context, "logits must have rank 1 or more");
  job work = {*(const variant *)kernel, logits.data,
              .classes = (size_t)logits.dims[logits.rank - 1]};
  TD_TRY(td_kernel_forward_or_allocate_output(context, work.variant == SOFTMAX, 0, logits.rank,
                                              logits.dims, &work.out));
  return work.out ? run_rows(context, &work, td_dims_count(logits.rank - 1, logits.dims)) : TD_OK;
}

// `dims` are the rows and the classes.
static td_code give_entropies(td_kernel_context *context, job *work, const int64_t dims[2]) {
  work->classes = (size_t)dims[1];
  TD_TRY(td_kernel_allocate_output(context, 0, 1, dims, &work->losses));
  TD_TRY(td_kernel_allocate_output(context, 1, 2, dims, &work->out));
  if (work->out) return run_rows(context, work, (uint64_t)dims[0]);
  return td_fill(context, td_zero_item, work->losses,
                 td_dtype_size(td_kernel_output_dtype(context, 0)), (uint64_t)dims[0]);
}

// Points the view's data to its elements as they are when broadcast to `shape`.
static td_code spread(td_kernel_context *context, td_view *view, const td_shape *shape) {
  uint64_t count = td_dims_count(shape->rank, shape->dims);
  if (count == 0 || count == td_view_count(view)) return TD_OK;
  size_t item_size = td_dtype_size(view->dtype);
  void *whole = td_kernel_scratch(context, count, item_size);
  if (!whole) return TD_RESOURCE_EXHAUSTED;
  td_copy_plan copy;
  td_copy_init_broadcast(&copy, view, shape);
  TD_TRY(td_copy_run(context, &copy, view->data, whole, item_size));
  view->data = whole;
  return TD_OK;
}

static td_code compute_cross_entropy(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view inputs[] = {td_kernel_input(context, 0), td_kernel_input(context, 1)};
  td_shape shape;
  TD_TRY(td_kernel_broadcast(context, inputs, 2, &shape));
  if (shape.rank != 2)
    return td_kernel_refuse(context, "features and labels must broadcast to rank 2, not to %s",
                            td_shape_text(&shape).text);
  TD_TRY(spread(context, &inputs[0], &shape));
  TD_TRY(spread(context, &inputs[1], &shape));
  return give_entropies(context, &(job){CROSS_ENTROPY, inputs[0].data, .labels = inputs[1]},
                        shape.dims);
}

static td_code compute_sparse_cross_entropy(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view logits = td_kernel_input(context, 0);
  td_view labels = td_kernel_input(context, 1);
  if (logits.rank != 2 || logits.dims[1] == 0)
    return td_kernel_refuse(context, "features must have rank 2 and a class, but has shape %s",
                            td_view_shape_text(&logits).text);
  if (labels.rank != 1 || labels.dims[0] != logits.dims[0])
    return td_kernel_refuse(context,
                            "labels must have shape [%" PRId64 "], one for each row, but has %s",
                            logits.dims[0], td_view_shape_text(&labels).text);
  td_code code = td_kernel_check_indices(context, &labels, logits.dims[1]);
  if (code) return td_wrap(td_kernel_error(context), code, "labels must be indices of classes");
  return give_entropies(context, &(job){SPARSE_CROSS_ENTROPY, logits.data, .labels = labels},
                        logits.dims);
}

// L2Loss

#define SUM_OF_SQUARES(name, type)                                                                 \
  TD_VECTORISED static double name(const void *elements, uint64_t begin, uint64_t end) {           \
    double sum = 0;                                                                                \
    TD_SIMD_FOLD(+ : sum)                                                                          \
    for (uint64_t i = begin; i < end; i++) {                                                       \
      double x = ((const type *)elements)[i];                                                      \
      sum += x * x;                                                                                \
    }                                                                                              \
    return sum;                                                                                    \
  }

SUM_OF_SQUARES(squares_f32, float)
SUM_OF_SQUARES(squares_f64, double)

static td_code compute_l2_loss(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view t = td_kernel_input(context, 0);
  bool is_single = t.dtype == TD_FLOAT32;
  double sum = 0;
  for (uint64_t begin = 0, count = td_view_count(&t); begin < count; begin += TD_GRAIN) {
    TD_TRY(td_kernel_check_cancelled(context));
    sum += (is_single ? squares_f32 : squares_f64)(t.data, begin, td_min(begin + TD_GRAIN, count));
  }
  void *out;
  TD_TRY(td_kernel_allocate_output(context, 0, 0, NULL, &out));
  if (is_single)
    *(float *)out = (float)(sum / 2);
  else
    *(double *)out = sum / 2;
  return TD_OK;
}

#define FLOATS "T: {" TD_FLOAT_NAMES "}"

const td_builtin td_softmax_ops[] = {
    {"Softmax", "logits: T", "softmax: T", FLOATS, .compute = compute_softmax,
     .data = &(const variant){SOFTMAX}, .dtypes = TD_FLOAT_DTYPES},
    {"LogSoftmax", "logits: T", "logsoftmax: T", FLOATS, .compute = compute_softmax,
     .data = &(const variant){LOG_SOFTMAX}, .dtypes = TD_FLOAT_DTYPES},
    {"SoftmaxCrossEntropyWithLogits", "features: T; labels: T", "loss: T; backprop: T", FLOATS,
     .compute = compute_cross_entropy, .dtypes = TD_FLOAT_DTYPES},
    {"SparseSoftmaxCrossEntropyWithLogits", "features: T; labels: Tlabels", "loss: T; backprop: T",
     FLOATS "; Tlabels: {int32, int64} = DT_INT64", .compute = compute_sparse_cross_entropy,
     .dtypes = TD_FLOAT_DTYPES},
    {"L2Loss", "t: T", "output: T", FLOATS, .compute = compute_l2_loss, .dtypes = TD_FLOAT_DTYPES},
    {0},
};
