// Hostile input for the arithmetic kernels, where the sanitizers can watch. Their results are
// compared with TensorFlow's in tests/tensorflow.
#include <math.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <time.h>

#include "runtime/kernels/support/shape.h"
#include "tensord/function.h"
#include "tests/support/unit.h"

enum { MOST_INPUTS = 6, MOST_RANK = 5, MOST_ELEMENTS = 4096, MOST_ATTRS = 6 };
enum { BUDGET = 4 << 20 };

#define PICK(state, array) (array)[random_below(state, TD_COUNT_OF(array))]

typedef struct world {
  td_pool *pool;
  td_registry *registry;
  td_executor *executor;
  uint64_t random;
} world;

typedef struct request {
  const char *op;
  td_tensor *inputs[MOST_INPUTS];
  td_dtype types[MOST_INPUTS];
  size_t input_count;
  td_attr attrs[MOST_ATTRS];
  td_attr_value values[MOST_ATTRS][8];
  size_t attr_count;
} request;

static world open_world(size_t budget) {
  world w = {.random = 6};
  assert_ok(td_pool_create(budget, &w.pool, &last_error));
  assert_ok(td_registry_create(&w.registry, &last_error));
  td_executor_options options = {.struct_size = sizeof options,
                                 .registry = w.registry,
                                 .allocator = td_pool_allocator(w.pool),
                                 .threads = 3};
  assert_ok(td_executor_create(&options, &w.executor, &last_error));
  return w;
}

static void close_world(world *w) {
  td_executor_destroy(w->executor);
  td_registry_destroy(w->registry);
  assert_int_equal(td_pool_used(w->pool), 0);
  td_pool_destroy(w->pool);
}

static void add_view(request *r, td_view view) {
  uint64_t count;
  assert_ok(td_view_measure(&view, &count, &view.size, &last_error));
  r->types[r->input_count] = view.dtype;
  assert_ok(td_tensor_create(NULL, &view, &r->inputs[r->input_count++], &last_error));
}

static td_attr_value *add_attr(request *r, const char *name, td_attr_kind kind, size_t length) {
  td_attr_value *values = r->values[r->attr_count];
  r->attrs[r->attr_count++] = (td_attr){name, kind, length > 0, td_max(length, 1), values};
  return values;
}

static void add_string(request *r, const char *name, const char *value) {
  add_attr(r, name, TD_ATTR_STRING, 0)->string = (td_string){value, strlen(value)};
}

static td_code prepare(world *w, request *r, td_function **out_function,
                       td_call_frame **out_frame) {
  td_function_options options = {.struct_size = sizeof options,
                                 .name = r->op,
                                 .attrs = {r->attrs, r->attr_count},
                                 .arg_types = r->types,
                                 .arg_count = r->input_count};
  td_code code = td_function_create(w->executor, &options, out_function, &last_error);
  if (code == TD_OK) {
    assert_ok(td_function_create_frame(*out_function, out_frame, &last_error));
    assert_ok(td_call_frame_set_args(*out_frame, r->inputs, r->input_count, &last_error));
  }
  for (size_t i = 0; i < r->input_count; i++)
    td_tensor_release(r->inputs[i]);
  return code;
}

// Gives the first result, unless `out_result` is NULL.
static td_code run(world *w, request *r, td_tensor **out_result) {
  td_function *function;
  td_call_frame *frame;
  TD_TRY(prepare(w, r, &function, &frame));
  td_code code = td_function_run(function, frame, &last_error);
  if (out_result && code == TD_OK)
    assert_ok(td_call_frame_get_retvals(frame, out_result, &last_error));
  td_call_frame_destroy(frame);
  td_function_release(function);
  return code;
}

static const int64_t extremes[] = {0,         -1,        -2,        5,         64,
                                   INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, INT64_C(1) << 40};

static int64_t mostly(world *w, int64_t usual) {
  return random_below(&w->random, 12) ? usual : PICK(&w->random, extremes);
}

static int64_t small(world *w) {
  return 1 + (int64_t)random_below(&w->random, 3);
}

static void fill(world *w, td_dtype dtype, void *data, size_t count) {
  static const float reals[] = {0, -0.0F, 1, -2.5F, 88, 1e-42F, 3e38F, INFINITY, -INFINITY, NAN};
  for (size_t i = 0; i < count; i++) {
    int64_t integer = random_below(&w->random, 2) ? small(w) : PICK(&w->random, extremes);
    if (dtype == TD_FLOAT32) ((float *)data)[i] = PICK(&w->random, reals);
    if (dtype == TD_FLOAT64) ((double *)data)[i] = PICK(&w->random, reals);
    if (dtype == TD_FLOAT16 || dtype == TD_BFLOAT16)
      ((uint16_t *)data)[i] = (uint16_t)random_below(&w->random, 1 << 16);
    if (dtype == TD_INT32) ((uint32_t *)data)[i] = (uint32_t)integer;
    if (dtype == TD_INT64) ((int64_t *)data)[i] = integer;
    if (dtype == TD_BOOL) ((uint8_t *)data)[i] = integer & 1;
  }
}

// In `pattern`, a digit is an axis whose length the inputs share, and `?` is an axis with a length
// of its own. Now and then the rank or a length is wrong, or an empty tensor has a huge length.
static void add_tensor(world *w, request *r, td_dtype dtype, const char *pattern,
                       const int64_t *lengths) {
  static int64_t data[MOST_ELEMENTS];
  int64_t dims[MOST_RANK];
  td_view view = {.dtype = dtype, .dims = dims, .data = data};
  uint64_t count;
  do {
    view.rank = random_below(&w->random, 12) ? strlen(pattern) : random_below(&w->random, 6);
    for (size_t i = 0; i < view.rank; i++) {
      bool is_shared = i < strlen(pattern) && pattern[i] != '?';
      dims[i] = mostly(w, is_shared ? lengths[pattern[i] - '0'] : small(w));
    }
    if (view.rank > 0 && !random_below(&w->random, 8))
      dims[random_below(&w->random, view.rank)] = 0;
  } while (td_view_measure(&view, &count, &view.size, NULL) || count > MOST_ELEMENTS);
  fill(w, dtype, data, (size_t)count);
  add_view(r, view);
}

static void add_flag(world *w, request *r, const char *name) {
  add_attr(r, name, TD_ATTR_BOOL, 0)->boolean = random_below(&w->random, 2);
}

static void add_axes(world *w, request *r) {
  int64_t count = small(w) - 1;
  int64_t axes[] = {mostly(w, small(w) - 2), mostly(w, small(w))};
  add_view(r, (td_view){.dtype = TD_INT64, .rank = count != 1, .dims = &count, .data = axes});
  add_flag(w, r, "keep_dims");
}

static void add_segments(world *w, request *r) {
  td_view data = td_tensor_view(r->inputs[0]);
  int64_t ids[16];
  int64_t count = data.rank > 0 && data.dims[0] <= 16 ? data.dims[0] : 1;
  for (int64_t i = 0; i < count; i++)
    ids[i] = mostly(w, small(w) - 2);
  add_view(r, (td_view){.dtype = TD_INT64, .rank = 1, .dims = &count, .data = ids});
  add_view(r, (td_view){.dtype = TD_INT64, .data = &(int64_t){mostly(w, 2)}});
}

static void add_fullness(world *w, request *r) {
  add_flag(w, r, "full_matrices");
}

static void add_transposes(world *w, request *r) {
  static const char *const names[] = {"transpose_a", "transpose_b", "adj_x", "adj_y"};
  for (size_t i = 0; i < TD_COUNT_OF(names); i++)
    add_flag(w, r, names[i]);
}

static void add_layout(world *w, request *r) {
  add_string(r, "data_format", random_below(&w->random, 2) ? "NHWC" : "NCHW");
  add_flag(w, r, "is_training");
}

// The integers are mostly from `least` to 2 more. A tensor that would be large is made a scalar.
static void add_integers(world *w, request *r, td_view view, int64_t least) {
  int64_t data[16];
  if (td_view_count(&view) > TD_COUNT_OF(data)) view.rank = 0;
  for (size_t i = 0; i < TD_COUNT_OF(data); i++) {
    int64_t value = mostly(w, least + small(w) - 1);
    if (view.dtype == TD_INT32)
      memcpy((int32_t *)data + i, &(uint32_t){(uint32_t)value}, sizeof(int32_t));
    else
      data[i] = value;
  }
  view.data = data;
  add_view(r, view);
}

static void add_direction(world *w, request *r) {
  add_integers(w, r, (td_view){.dtype = TD_INT64}, -1);
  add_flag(w, r, "exclusive");
  add_flag(w, r, "reverse");
}

static void add_band(world *w, request *r) {
  for (size_t i = 0; i < 2; i++)
    add_integers(w, r, (td_view){.dtype = TD_INT64}, -1);
}

static void add_classes(world *w, request *r) {
  td_view logits = td_tensor_view(r->inputs[0]);
  add_integers(w, r, (td_view){.dtype = TD_INT64, .rank = logits.rank > 0, .dims = logits.dims}, 0);
}

// The indices come ahead of the data.
static void add_places(world *w, request *r) {
  td_tensor *data = r->inputs[0];
  td_view view = td_tensor_view(data);
  r->input_count = 0;
  add_integers(w, r, (td_view){.dtype = TD_INT32, .rank = view.rank > 0, .dims = view.dims}, 0);
  r->types[r->input_count] = view.dtype;
  r->inputs[r->input_count++] = data;
}

static void add_size(world *w, request *r) {
  add_integers(w, r, (td_view){.dtype = TD_INT32, .rank = 1, .dims = &(int64_t){2}}, 1);
  add_flag(w, r, "align_corners");
  add_flag(w, r, "half_pixel_centers");
}

static void add_block_size(world *w, request *r) {
  add_attr(r, "block_size", TD_ATTR_INT, 0)->integer = mostly(w, 2);
}

static void add_blocks(world *w, request *r) {
  int64_t dims[] = {small(w) - 1, 2};
  add_integers(w, r, (td_view){.dtype = TD_INT64, .rank = 1, .dims = dims}, 1);
  add_integers(w, r, (td_view){.dtype = TD_INT64, .rank = 2, .dims = dims}, 0);
}

static void add_equation(world *w, request *r) {
  static const char *const pairs[] = {"abc,cb->a",     "abc,cb->bca",      "abc,de->eaa",
                                      "...c,cb->b...", "a...,...b->...ab", "abb,bb->"};
  static const char *const singles[] = {"abc->cab", "abc->b", "a...->aa...", "aab->ba"};
  add_string(r, "equation",
             r->input_count == 2 ? PICK(&w->random, pairs) : PICK(&w->random, singles));
}

static void add_window(world *w, request *r) {
  static const char *const names[] = {"strides", "dilations", "ksize"};
  static const char *const paddings[] = {"SAME", "VALID", "EXPLICIT"};
  int64_t depth = random_below(&w->random, 6) ? 1 : 2;
  for (size_t i = 0; i < TD_COUNT_OF(names); i++) {
    td_attr_value *values = add_attr(r, names[i], TD_ATTR_INT, 4);
    values[0].integer = 1;
    values[1].integer = depth > 1 ? 1 : mostly(w, small(w));
    values[2].integer = depth > 1 ? 1 : mostly(w, small(w));
    values[3].integer = depth;
  }
  const char *padding = PICK(&w->random, paddings);
  add_string(r, "padding", padding);
  if (padding != paddings[2]) return;
  td_attr_value *values = add_attr(r, "explicit_paddings", TD_ATTR_INT, 8);
  for (size_t i = 2; i < 6; i++)
    values[i].integer = mostly(w, small(w) - 1);
}

static const struct family {
  const char *ops[24];
  const char *inputs[MOST_INPUTS + 1];
  void (*finish)(world *w, request *r);
  unsigned rounds;
} families[] = {
    {{"AddV2", "Sub", "Mul", "Div", "DivNoNan", "FloorDiv", "FloorMod", "Pow", "Maximum", "Minimum",
      "SquaredDifference", "Equal", "NotEqual", "Less", "GreaterEqual", "LogicalAnd", "LogicalOr"},
     {"0?1", "?1"},
     NULL,
     200},
    {{"Neg",   "Abs",     "Square",     "Sqrt",   "Rsqrt",      "Exp",     "Log",
      "Tanh",  "Sigmoid", "Relu",       "Relu6",  "LogicalNot", "Softmax", "Sign",
      "Round", "Cos",     "LogSoftmax", "L2Loss", "IsFinite",   "Erf"},
     {"01"},
     NULL,
     50},
    {{"Unique"}, {"0"}, NULL, 100},
    {{"UnsortedSegmentSum"}, {"01"}, add_segments, 300},
    {{"Qr"}, {"?01"}, add_fullness, 300},
    {{"AddN"}, {"01", "01", "01"}, NULL, 100},
    {{"Sum", "Mean", "Prod", "Max", "Min", "ArgMax", "ArgMin"}, {"0?1?"}, add_axes, 200},
    {{"MatMul"}, {"00", "00"}, add_transposes, 300},
    {{"BatchMatMulV2"}, {"1?00", "?00"}, add_transposes, 500},
    {{"BiasAdd"}, {"?0?0", "0"}, add_layout, 200},
    {{"FusedBatchNormV3"}, {"?0?0", "0", "0", "0", "0"}, add_layout, 1200},
    {{"FusedBatchNormGradV3"}, {"1020", "1020", "0", "0", "0", ""}, add_layout, 1500},
    {{"BatchMatMul"}, {"100", "100"}, add_transposes, 300},
    {{"Einsum"}, {"012", "21"}, add_equation, 1000},
    {{"Einsum"}, {"001"}, add_equation, 300},
    {{"Cumsum", "Cumprod"}, {"012"}, add_direction, 200},
    {{"MatrixBandPart"}, {"?01"}, add_band, 200},
    {{"SoftmaxCrossEntropyWithLogits"}, {"01", "?1"}, NULL, 300},
    {{"SparseSoftmaxCrossEntropyWithLogits"}, {"01"}, add_classes, 300},
    {{"DynamicStitch"}, {"01"}, add_places, 200},
    {{"ResizeBilinear", "ResizeNearestNeighbor"}, {"?012"}, add_size, 300},
    {{"SpaceToDepth", "DepthToSpace"}, {"?000"}, add_block_size, 300},
    {{"SpaceToBatchND", "BatchToSpaceND"}, {"012?"}, add_blocks, 400},
    {{"Conv2D"}, {"?012", "???2"}, add_window, 1000},
    {{"DepthwiseConv2dNative"}, {"?012", "??2?"}, add_window, 800},
    {{"MaxPool", "AvgPool"}, {"?012"}, add_window, 600},
};

static bool try_once(world *w, const struct family *family, const char *op) {
  static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT32, TD_FLOAT64, TD_INT32,
                                    TD_INT64,   TD_BOOL,    TD_FLOAT16, TD_BFLOAT16};
  static const int64_t usual_lengths[] = {1, 2, 2, 3, 4, 6, 11};
  int64_t lengths[3];
  for (size_t i = 0; i < TD_COUNT_OF(lengths); i++)
    lengths[i] = mostly(w, PICK(&w->random, usual_lengths));
  td_dtype dtype = td_starts_with(op, "Logical") ? TD_BOOL : PICK(&w->random, dtypes);
  request r = {.op = op};
  for (const char *const *pattern = family->inputs; *pattern; pattern++) {
    bool is_statistic = td_starts_with(op, "Fused") && strlen(*pattern) < 2;
    add_tensor(w, &r, is_statistic ? TD_FLOAT32 : dtype, *pattern, lengths);
  }
  if (family->finish) family->finish(w, &r);
  td_code code = run(w, &r, NULL);
  if (code != TD_INVALID_ARGUMENT && code != TD_UNIMPLEMENTED && code != TD_NOT_FOUND &&
      code != TD_RESOURCE_EXHAUSTED)
    assert_ok(code);
  return code == TD_OK;
}

static void hostile_input_is_computed_or_refused(void **state) {
  (void)state;
  world w = open_world(BUDGET);
  for (const struct family *family = families; family < families + TD_COUNT_OF(families);
       family++) {
    for (const char *const *op = family->ops; *op; op++) {
      unsigned computed = 0;
      for (unsigned i = 0; i < family->rounds; i++)
        computed += try_once(&w, family, *op);
      if (computed < family->rounds / 30 + 1) fail_msg("%s: only %u computed", *op, computed);
    }
  }
  close_world(&w);
}

static void add_ones(request *r, size_t rank, const int64_t *dims) {
  static float ones[1 << 21];
  for (uint64_t i = td_dims_count(rank, dims); i-- > 0;)
    ones[i] = 1;
  add_view(r, (td_view){.dtype = TD_FLOAT32, .rank = rank, .dims = dims, .data = ones});
}

static void add_convolution(request *r, int64_t side, int64_t taps, int64_t channels) {
  add_ones(r, 4, (const int64_t[]){1, side, side, channels});
  add_ones(r, 4, (const int64_t[]){taps, taps, channels, 2});
  add_string(r, "padding", "VALID");
  td_attr_value *strides = add_attr(r, "strides", TD_ATTR_INT, 4);
  for (size_t i = 0; i < 4; i++)
    strides[i].integer = 1;
}

static void assert_gives_all(world *w, request *r, size_t count, float value) {
  td_tensor *result = NULL;
  assert_ok(run(w, r, &result));
  td_view view = td_tensor_view(result);
  assert_int_equal(view.size, count * sizeof(float));
  for (size_t i = 0; i < count; i++)
    assert_true(((const float *)view.data)[i] == value);
  td_tensor_release(result);
}

static void threads_share_large_work(void **state) {
  (void)state;
  world w = open_world(POOL_LIMIT);
  request product = {.op = "MatMul"};
  add_ones(&product, 2, (const int64_t[]){101, 4100});
  add_ones(&product, 2, (const int64_t[]){4100, 99});
  assert_gives_all(&w, &product, 101 * 99, 4100);
  request sum = {.op = "AddV2"};
  add_ones(&sum, 2, (const int64_t[]){301, 1});
  add_ones(&sum, 1, (const int64_t[]){1001});
  assert_gives_all(&w, &sum, 301 * 1001, 2);
  request convolution = {.op = "Conv2D"};
  add_convolution(&convolution, 32, 3, 251);
  assert_gives_all(&w, &convolution, 30 * 30 * 2, 9 * 251);
  close_world(&w);
}

static void a_convolutions_scratch_is_under_the_budget(void **state) {
  (void)state;
  world w = open_world(TD_MIB);
  request r = {.op = "Conv2D"};
  add_convolution(&r, 34, 3, 220);
  assert_fails(run(&w, &r, NULL), TD_RESOURCE_EXHAUSTED, "Conv2D");
  close_world(&w);
}

typedef struct ending {
  sem_t has_ended;
  td_code code;
} ending;

static void note_ending(void *context, td_code code, const td_error *cause) {
  (void)cause;
  ending *end = context;
  end->code = code;
  sem_post(&end->has_ended);
}

static void a_long_product_stops_when_it_is_cancelled(void **state) {
  (void)state;
  world w = open_world(POOL_LIMIT);
  // This convolution has some 10^11 patch elements to copy, which would take minutes.
  request r = {.op = "Conv2D"};
  add_convolution(&r, 1200, 500, 1);
  td_function *function = NULL;
  td_call_frame *frame = NULL;
  assert_ok(prepare(&w, &r, &function, &frame));
  ending end;
  sem_init(&end.has_ended, 0, 0);
  td_run *running;
  assert_ok(td_function_start(function, frame, note_ending, &end, &running, &last_error));
  while (td_pool_used(w.pool) < sizeof(float[701][701][2]) && sem_trywait(&end.has_ended))
    sched_yield(); // Wait until the kernel has allocated its output, and so has begun.
  td_run_cancel(running);
  struct timespec deadline = {.tv_sec = time(NULL) + 30};
  assert_int_equal(sem_timedwait(&end.has_ended, &deadline), 0);
  assert_int_equal(end.code, TD_CANCELLED);
  td_run_release(running);
  td_call_frame_destroy(frame);
  td_function_release(function);
  close_world(&w);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(hostile_input_is_computed_or_refused),
      cmocka_unit_test(threads_share_large_work),
      cmocka_unit_test(a_convolutions_scratch_is_under_the_budget),
      cmocka_unit_test(a_long_product_stops_when_it_is_cancelled),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
