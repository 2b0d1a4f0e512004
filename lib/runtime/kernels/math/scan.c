// Cumsum and Cumprod. The input is seen as [outer, length, inner], and each of its outer * inner
// lines is scanned in order, so no result depends on the number of threads.
#include "runtime/kernels/math/binary.h"

enum {
  LEAST_ROW = 8,  // Fewer neighbouring lines than this are scanned one at a time.
  MOST_ROW = 1024 // The most neighbouring lines that are scanned together.
};

// Sets out[i * step] to x[0] combined with every element up to x[i * step].
typedef void line_scan(void *out, const void *x, uint64_t length, ptrdiff_t step);

#define LINE_SCAN(name, type, operator)                                                            \
  static void name(void *out, const void *x, uint64_t length, ptrdiff_t step) {                    \
    type total = *(type *)out = *(const type *)x;                                                  \
    for (ptrdiff_t i = 1; i < (ptrdiff_t)length; i++)                                              \
      ((type *)out)[i * step] = total operator((const type *)x)[i * step];                         \
  }
#define LINE_SCANS(name, operator)                                                                 \
  LINE_SCAN(name##_f32, float, operator)                                                           \
  LINE_SCAN(name##_f64, double, operator)                                                          \
  LINE_SCAN(name##_i32, uint32_t, operator)                                                        \
  LINE_SCAN(name##_i64, uint64_t, operator)

LINE_SCANS(add, +=)
LINE_SCANS(multiply, *=)

typedef struct scan {
  const td_binary_op *op;
  line_scan *lines[TD_LOOP_DTYPES];
  const void *identities[TD_LOOP_DTYPES];
} scan;

#define IDENTITIES(value)                                                                          \
  {                                                                                                \
    [TD_FLOAT32] = &(const float){value}, [TD_FLOAT64] = &(const double){value},                   \
    [TD_INT32] = &(const int32_t){value}, [TD_INT64] = &(const int64_t){value},                    \
  }

static const scan sums = {&td_add_op, {TD_NUMBER_LOOPS(add)}, IDENTITIES(0)};
static const scan products = {&td_multiply_op, {TD_NUMBER_LOOPS(multiply)}, IDENTITIES(1)};

typedef struct job {
  const scan *how;
  td_view x;
  char *out;
  uint64_t length;
  uint64_t inner;
  bool is_exclusive;
  bool is_reversed;
} job;

// Scans `count` neighbouring lines, of which the first starts at element `first`.
static void scan_lines(const job *work, uint64_t first, size_t count) {
  td_dtype dtype = work->x.dtype;
  size_t item_size = td_dtype_size(dtype);
  uint64_t length = work->length;
  if (work->is_reversed) first += (length - 1) * work->inner;
  ptrdiff_t step = work->is_reversed ? -(ptrdiff_t)work->inner : (ptrdiff_t)work->inner;
  ptrdiff_t stride = step * (ptrdiff_t)item_size;
  const char *x = (const char *)work->x.data + first * item_size;
  char *out = work->out + first * item_size;
  if (work->is_exclusive) {
    td_repeat(out, work->how->identities[dtype], item_size, count);
    if (--length == 0) return;
    out += stride;
  }
  if (count < LEAST_ROW) {
    for (size_t i = 0; i < count; i++)
      work->how->lines[dtype](out + i * item_size, x + i * item_size, length, step);
    return;
  }
  memcpy(out, x, count * item_size);
  for (ptrdiff_t i = 1; i < (ptrdiff_t)length; i++)
    work->how->op->loops[dtype](out + i * stride, out + (i - 1) * stride, x + i * stride, count);
}

static void scan_range(void *argument, uint64_t begin, uint64_t end) {
  const job *work = argument;
  while (begin < end) {
    uint64_t column = begin % work->inner;
    size_t count = (size_t)td_min(work->inner - column, end - begin);
    scan_lines(work, (begin - column) * work->length + column, count);
    begin += count;
  }
}

static td_code compute_scan(void *how, td_kernel_context *context) {
  td_view x = td_kernel_input(context, 0);
  int64_t given;
  size_t axis;
  void *out;
  TD_TRY(td_kernel_read_scalar(context, 1, "axis", &given));
  TD_TRY(td_kernel_axis(context, given, x.rank, &axis));
  TD_TRY(td_kernel_allocate_output(context, 0, x.rank, x.dims, &out));
  if (!out) return TD_OK;
  job work = {.how = how,
              .x = x,
              .out = out,
              .length = (uint64_t)x.dims[axis],
              .inner = td_dims_count(x.rank - axis - 1, x.dims + axis + 1),
              .is_exclusive = td_kernel_value(context, "exclusive").boolean,
              .is_reversed = td_kernel_value(context, "reverse").boolean};
  uint64_t grain = td_max(td_grain(work.length), td_min(work.inner, MOST_ROW));
  return td_kernel_parallel_for(context, td_view_count(&x) / work.length, grain, scan_range, &work);
}

#define SCAN(how)                                                                                  \
  "x: T; axis: Tidx", "out: T",                                                                    \
      "exclusive: bool = false; reverse: bool = false; T: numbertype; Tidx: " TD_INDEX_TYPE,       \
      .compute = compute_scan, .data = &(how), .dtypes = TD_NUMBER_DTYPES

const td_builtin td_scan_ops[] = {{"Cumsum", SCAN(sums)}, {"Cumprod", SCAN(products)}, {0}};
