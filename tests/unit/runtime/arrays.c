// Runs the kernels that move data under the sanitizers. tests/tensorflow checks their results.
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "base/limits.h"
#include "base/memory/allocator.h"
#include "tensor/content.h"
#include "tensord/function.h"
#include "tests/support/unit.h"

enum { CASES = 250, MAX_INPUTS = 5, MAX_ATTRS = 5, MAX_OUTPUTS = 3, LARGEST = 1 << 20 };

// An executor, and its allocator, which the executor's threads share with the test.
struct rig {
  td_allocator allocator;
  // The allocations that succeed before one fails, or negative for no failure.
  atomic_long successes;
  atomic_long outstanding;
  td_registry *registry;
  td_executor *executor;
  uint64_t seed;
  bool pauses; // Pause at an allocation of LARGEST bytes.
  sem_t paused;
  sem_t resumed;
  sem_t ended;
  td_code code;
  atomic_bool was_written;
};

static void *allocate(td_allocator *self, size_t size, td_error *error) {
  struct rig *rig = (struct rig *)self;
  if (rig->successes-- == 0 || size > LARGEST) {
    td_error_set(error, "the test has no memory");
    return NULL;
  }
  uint8_t *memory = td_allocate(NULL, size, error);
  memset(memory, 0xee, size);
  rig->outstanding++;
  if (rig->pauses && size == LARGEST) {
    sem_post(&rig->paused);
    sem_wait(&rig->resumed);
  }
  return memory;
}

static void deallocate(td_allocator *self, void *memory, size_t size) {
  struct rig *rig = (struct rig *)self;
  if (size == LARGEST && ((uint8_t *)memory)[size - 1] != 0xee) rig->was_written = true;
  rig->outstanding--;
  td_deallocate(NULL, memory, size);
}

static void start_rig(struct rig *rig) {
  *rig = (struct rig){{allocate, deallocate}, .successes = -1, .seed = 6};
  sem_init(&rig->paused, 0, 0);
  sem_init(&rig->resumed, 0, 0);
  sem_init(&rig->ended, 0, 0);
  assert_ok(td_registry_create(&rig->registry, &last_error));
  td_executor_options options = {sizeof options, rig->registry, &rig->allocator, .threads = 1};
  assert_ok(td_executor_create(&options, &rig->executor, &last_error));
}

static void stop_rig(struct rig *rig) {
  td_executor_destroy(rig->executor);
  td_registry_destroy(rig->registry);
  assert_int_equal(rig->outstanding, 0);
}

// Each letter of `inputs` is one input: d for data, x for one element of data, c for conditions, s
// for one index, w for one int32 index, v for a vector of indices, p for pairs of indices, i for a
// tensor of indices, and n for the sizes of two parts. For the matrix ops, q is a square matrix, g
// a diagonal, k the int32 bounds of a band, and u a side that is usually left open.
static const struct op {
  const char *name;
  const char *inputs;
  const char *attrs[MAX_ATTRS];
} ops[] = {
    {"Shape", .inputs = "d"},
    {"ShapeN", .inputs = "dd"},
    {"Size", .inputs = "d"},
    {"Reshape", .inputs = "dv"},
    {"ExpandDims", .inputs = "ds"},
    {"Squeeze", "d", {"squeeze_dims"}},
    {"Transpose", .inputs = "dv"},
    {"ReverseV2", .inputs = "dv"},
    {"Tile", .inputs = "dv"},
    {"BroadcastTo", .inputs = "dv"},
    {"Pad", .inputs = "dp"},
    {"ConcatV2", .inputs = "ddds"},
    {"ConcatOffset", .inputs = "wvv"},
    {"Pack", "dd", {"axis"}},
    {"Split", "wd", {"num_split"}},
    {"SplitV", "dnw", {"num_split"}},
    {"Unpack", "d", {"num", "axis"}},
    {"Slice", .inputs = "dvv"},
    {"StridedSlice",
     "dvvv",
     {"begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"}},
    {"GatherV2", "dvs", {"batch_dims"}},
    {"MatrixDiagV3", .inputs = "dkuux"},
    {"MatrixSetDiagV3", .inputs = "dgk"},
    {"DiagPart", .inputs = "q"},
    {"Select", .inputs = "cdd"},
    {"SelectV2", .inputs = "cdd"},
    {"OneHot", "iwxx", {"axis"}},
    {"Where", .inputs = "d"},
    {"Any", .inputs = "cs"},
    {"All", .inputs = "cv"},
    {"Fill", .inputs = "vx"},
    {"ZerosLike", .inputs = "d"},
    {"OnesLike", .inputs = "d"},
    {"Range", .inputs = "sss"},
    {"Range", .inputs = "xxx"},
    {"Cast", "d", {"DstT"}},
    {"Bitcast", "d", {"type"}},
};

static const td_dtype dtypes[] = {TD_BOOL,   TD_INT8,     TD_FLOAT16, TD_FLOAT32, TD_FLOAT64,
                                  TD_UINT32, TD_BFLOAT16, TD_INT64,   TD_STRING,  TD_COMPLEX128};

#define PICK(seed, array) ((array)[random_below(seed, TD_COUNT_OF(array))])

static int64_t pick_index(uint64_t *seed) {
  static const int64_t plain[] = {0, 0, 0, 1, 1, 1, 2, -1};
  static const int64_t hostile[] = {INT64_MIN, INT64_MIN + 1, INT32_MIN,        -3,       70,
                                    INT32_MAX, INT64_MAX - 1, INT64_C(1) << 62, INT64_MAX};
  return random_below(seed, 7) ? PICK(seed, plain) : PICK(seed, hostile);
}

struct shape {
  size_t rank;
  int64_t dims[TD_MAX_RANK];
};

// Picks a shape that is small, or of the highest rank, or huge but empty.
static struct shape pick_shape(uint64_t *seed) {
  static const int64_t plain[] = {1, 1, 2, 2, 3, 9, 0};
  static const int64_t huge[] = {1, 2, INT64_C(1) << 40, INT64_MAX};
  uint64_t kind = random_below(seed, 12);
  struct shape shape = {.rank = kind < 2 ? TD_MAX_RANK : random_below(seed, 4)};
  bool is_empty = kind == 1 || kind == 2;
  for (size_t i = 0; i < shape.rank; i++) {
    if (is_empty)
      shape.dims[i] = i ? PICK(seed, huge) : 0;
    else
      shape.dims[i] = i < 3 ? PICK(seed, plain) : 1;
  }
  return shape;
}

static td_tensor *create_tensor(td_dtype dtype, size_t rank, const int64_t *dims,
                                const void *data) {
  td_view view = {NULL, dtype, rank, dims, .data = data};
  uint64_t count;
  assert_ok(td_view_measure(&view, &count, &view.size, &last_error));
  if (dtype == TD_STRING) view.size *= 2;
  td_tensor *tensor;
  assert_ok(td_tensor_create(NULL, &view, &tensor, &last_error));
  return tensor;
}

// Bytes of 1 are valid both as bools and as strings of one byte each.
static td_tensor *pick_data(uint64_t *seed, td_dtype dtype, const struct shape *shape) {
  uint8_t data[9 * 9 * 9 * 16];
  memset(data, 1, sizeof data);
  for (size_t i = 0; i < 64 && dtype != TD_STRING; i++)
    data[i] = (uint8_t)random_below(seed, dtype == TD_BOOL ? 2 : 256);
  return create_tensor(dtype, shape->rank, shape->dims, data);
}

static td_tensor *pick_input(uint64_t *seed, char letter, td_dtype dtype, struct shape shape) {
  if (random_below(seed, 8) == 0)
    shape = pick_shape(seed);
  else if (letter == 'x')
    shape.rank = 0;
  else if (letter == 'g' && shape.rank > 0)
    shape.rank--;
  else if (letter == 'q')
    shape = (struct shape){2, {shape.dims[0], shape.dims[0]}};
  if (letter == 'u' && random_below(seed, 4))
    return create_tensor(TD_INT32, 0, NULL, &(int32_t){-1});
  if (letter == 'k')
    return create_tensor(TD_INT32, 1, &(int64_t){1 + (int64_t)random_below(seed, 2)},
                         (int32_t[]){(int32_t)pick_index(seed), (int32_t)pick_index(seed)});
  if (letter == 'n')
    return create_tensor(TD_INT64, 1, &(int64_t){2}, (int64_t[]){pick_index(seed), -1});
  if (letter == 'i') return pick_data(seed, TD_INT8, &shape);
  if (strchr("cdxgq", letter)) return pick_data(seed, letter == 'c' ? TD_BOOL : dtype, &shape);
  if (strchr("wu", letter))
    return create_tensor(TD_INT32, 0, NULL, &(int32_t){(int32_t)pick_index(seed)});

  // A long list is mostly zeros or ones, because a random one would always be refused.
  int64_t values[2 * TD_MAX_RANK];
  int64_t rest = (int64_t)random_below(seed, 2);
  for (size_t i = 0; i < TD_COUNT_OF(values); i++)
    values[i] = i < 6 ? pick_index(seed) : rest;
  size_t rank = letter == 's' ? 0 : 1 + (size_t)(letter == 'p');
  return create_tensor(TD_INT64, rank, (int64_t[]){(int64_t)shape.rank, 2}, values);
}

struct request {
  const char *op;
  td_tensor *inputs[MAX_INPUTS];
  size_t input_count;
  td_attr attrs[MAX_ATTRS];
  td_attr_value values[MAX_ATTRS];
  size_t attr_count;
};

static void pick_request(uint64_t *seed, const struct op *op, struct request *request) {
  *request = (struct request){op->name, .input_count = strlen(op->inputs)};
  td_dtype dtype = PICK(seed, dtypes);
  struct shape shape = pick_shape(seed);
  for (size_t i = 0; i < request->input_count; i++)
    request->inputs[i] = pick_input(seed, op->inputs[i], dtype, shape);
  for (size_t i = 0; i < MAX_ATTRS && op->attrs[i]; i++, request->attr_count++) {
    const char *name = op->attrs[i];
    td_attr_value *value = &request->values[i];
    request->attrs[i] = (td_attr){name, TD_ATTR_INT, strcmp(name, "squeeze_dims") == 0, 1, value};
    if (strcmp(name, "DstT") == 0 || strcmp(name, "type") == 0) {
      request->attrs[i].kind = TD_ATTR_TYPE;
      value->type = PICK(seed, dtypes);
    } else if (strncmp(name, "num", 3) == 0) {
      value->integer = (int64_t)random_below(seed, MAX_OUTPUTS + 1);
    } else {
      value->integer = pick_index(seed);
    }
  }
}

static td_code prepare(struct rig *rig, const struct request *request, td_function **out_function,
                       td_call_frame **out_frame) {
  td_dtype types[MAX_INPUTS];
  for (size_t i = 0; i < request->input_count; i++)
    types[i] = td_tensor_view(request->inputs[i]).dtype;
  td_function_options options = {sizeof options, .name = request->op,
                                 .attrs = {request->attrs, request->attr_count}, .arg_types = types,
                                 .arg_count = request->input_count};
  TD_TRY(td_function_create(rig->executor, &options, out_function, &last_error));
  assert_ok(td_function_create_frame(*out_function, out_frame, &last_error));
  assert_ok(td_call_frame_set_args(*out_frame, request->inputs, request->input_count, &last_error));
  return TD_OK;
}

static void check_results(td_call_frame *frame) {
  td_tensor *results[MAX_OUTPUTS];
  assert_ok(td_call_frame_consume_retvals(frame, false, results, &last_error));
  for (size_t i = 0; i < td_call_frame_retval_count(frame); i++) {
    td_view view = td_tensor_view(results[i]);
    assert_ok(td_content_check_all(&view, &last_error));
    td_tensor_release(results[i]);
  }
}

// Returns whether the request succeeds when no allocation fails.
static bool fail_each_allocation(struct rig *rig, const struct request *request) {
  td_function *function;
  td_call_frame *frame;
  if (prepare(rig, request, &function, &frame)) return false;
  td_code code = TD_OK;
  bool has_failed = true;
  for (long successes = 0; has_failed; successes++) {
    rig->successes = successes;
    code = td_function_run(function, frame, &last_error);
    has_failed = atomic_exchange(&rig->successes, -1) < 0;
    if (has_failed)
      assert_int_equal(code, TD_RESOURCE_EXHAUSTED);
    else if (code && code != TD_RESOURCE_EXHAUSTED)
      assert_int_equal(code, TD_INVALID_ARGUMENT);
    if (code == TD_OK) check_results(frame);
    td_call_frame_destroy(frame);
    assert_ok(td_function_create_frame(function, &frame, &last_error));
    assert_ok(td_call_frame_set_args(frame, request->inputs, request->input_count, &last_error));
  }
  td_call_frame_destroy(frame);
  td_function_release(function);
  return code == TD_OK;
}

static void release_inputs(const struct request *request) {
  for (size_t i = 0; i < request->input_count; i++)
    td_tensor_release(request->inputs[i]);
}

static void test_hostile_inputs_with_each_allocation_failing(void **state) {
  (void)state;
  struct rig rig;
  start_rig(&rig);
  for (const struct op *op = ops; op < ops + TD_COUNT_OF(ops); op++) {
    size_t accepted = 0;
    for (size_t i = 0; i < CASES; i++) {
      struct request request;
      pick_request(&rig.seed, op, &request);
      accepted += fail_each_allocation(&rig, &request);
      release_inputs(&request);
    }
    if (accepted < CASES / 20) fail_msg("%s accepted only %zu cases", op->name, accepted);
  }
  stop_rig(&rig);
}

static void note_end(void *context, td_code code, const td_error *cause) {
  (void)cause;
  struct rig *rig = context;
  rig->code = code;
  sem_post(&rig->ended);
}

// The run is cancelled while the kernel allocates its output, and the kernel must then leave the
// output unfinished.
static void check_cancellation(struct request request) {
  struct rig rig;
  start_rig(&rig);
  td_function *function = NULL;
  td_call_frame *frame = NULL;
  td_run *run;
  assert_ok(prepare(&rig, &request, &function, &frame));
  rig.pauses = true;
  assert_ok(td_function_start(function, frame, note_end, &rig, &run, &last_error));
  sem_wait(&rig.paused);
  td_run_cancel(run);
  sem_post(&rig.resumed);
  sem_wait(&rig.ended);
  td_run_release(run);
  td_call_frame_destroy(frame);
  td_function_release(function);
  release_inputs(&request);
  stop_rig(&rig);
  assert_int_equal(rig.code, TD_CANCELLED);
  assert_false(rig.was_written);
}

static td_tensor *scalar(int32_t value) {
  return create_tensor(TD_INT32, 0, NULL, &value);
}

static void test_long_loops_notice_cancellation(void **state) {
  (void)state;
  td_tensor *row = create_tensor(TD_INT8, 2, (int64_t[]){1, LARGEST}, NULL);
  check_cancellation((struct request){"GatherV2", {row, scalar(0), scalar(0)}, .input_count = 3});
  check_cancellation(
      (struct request){"Range", {scalar(0), scalar(LARGEST / 4), scalar(1)}, .input_count = 3});
  check_cancellation((struct request){"Fill", {scalar(LARGEST / 4), scalar(0)}, .input_count = 2});
}

int main(void) {
  alarm(120); // Ends a kernel that loops for ever.
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_hostile_inputs_with_each_allocation_failing),
      cmocka_unit_test(test_long_loops_notice_cancellation),
  };
  return cmocka_run_group_tests_name("kernels/arrays", tests, NULL, NULL);
}
