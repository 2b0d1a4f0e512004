#include "runtime/kernels/math/cast.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/graph/attr.h"
#include "runtime/kernels/builtins.h"
#include "runtime/kernels/support/convert.h"
#include "runtime/kernels/support/items.h"
#include "tensor/view.h"

enum { GRAIN = 64 << 10, DOUBLE_MANTISSA_BITS = 52 };

// The only casts in which TensorFlow honours the attribute Truncate.
static const struct truncation {
  td_dtype from;
  td_dtype to;
  unsigned mantissa_bits;
} truncations[] = {
    {TD_FLOAT64, TD_FLOAT32, 23},
    {TD_FLOAT64, TD_FLOAT16, 10},
    {TD_FLOAT32, TD_FLOAT16, 10},
    {TD_FLOAT32, TD_BFLOAT16, 7},
};

static unsigned bits_to_drop(td_dtype from, td_dtype to) {
  for (size_t i = 0; i < TD_COUNT_OF(truncations); i++) {
    if (truncations[i].from == from && truncations[i].to == to)
      return DOUBLE_MANTISSA_BITS - truncations[i].mantissa_bits;
  }
  return 0;
}

static void drop_bits(double *reals, size_t count, unsigned dropped) {
  for (size_t i = 0; i < count; i++) {
    uint64_t bits;
    memcpy(&bits, &reals[i], sizeof bits);
    bits = bits >> dropped << dropped;
    if (!isnan(reals[i])) memcpy(&reals[i], &bits, sizeof bits);
  }
}

struct cast {
  td_view input;
  td_dtype dtype;
  void *output;
  unsigned dropped;
};

static void cast_range(void *argument, uint64_t begin, uint64_t end) {
  const struct cast *cast = argument;
  const td_converter *source = td_converter_of(cast->input.dtype);
  const td_converter *target = td_converter_of(cast->dtype);
  bool rounds = source->load_singles && cast->dtype != TD_FLOAT64;
  union {
    uint64_t bits[TD_CONVERT_BATCH];
    double reals[TD_CONVERT_BATCH];
  } batch;
  for (; begin < end; begin += TD_CONVERT_BATCH) {
    size_t count = td_min(end - begin, TD_CONVERT_BATCH);
    const void *from = (const uint8_t *)cast->input.data + begin * td_dtype_size(cast->input.dtype);
    void *to = (uint8_t *)cast->output + begin * td_dtype_size(cast->dtype);
    if (source->load_bits && target->store_bits) {
      source->load_bits(from, batch.bits, count);
      target->store_bits(batch.bits, to, count);
    } else if (source->widen && cast->dtype == TD_FLOAT32) {
      source->widen(from, to, count);
    } else if (target->narrow && cast->input.dtype == TD_FLOAT32 && !cast->dropped) {
      target->narrow(from, to, count);
    } else {
      (rounds ? source->load_singles : source->load_reals)(from, batch.reals, count);
      if (cast->dropped) drop_bits(batch.reals, count, cast->dropped);
      target->store_reals(batch.reals, to, count);
    }
  }
}

td_code td_kernel_cast(td_kernel_context *context, const td_view *input, td_dtype dtype,
                       void *out) {
  return td_kernel_parallel_for(context, td_view_count(input), GRAIN, cast_range,
                                &(struct cast){*input, dtype, out, 0});
}

static td_code create_cast(void *data, const char *node, td_attrs attrs, td_allocator *allocator,
                           void **out_kernel, td_error *error) {
  (void)node;
  (void)allocator;
  *out_kernel = data;
  td_dtype from = td_attrs_find(attrs, "SrcT")->values[0].type;
  td_dtype to = td_attrs_find(attrs, "DstT")->values[0].type;
  if (from == to || (td_converter_of(from) && td_converter_of(to))) return TD_OK;
  return td_fail(error, TD_NOT_FOUND, "there is no kernel that casts %s to %s",
                 td_dtype_text(from).text, td_dtype_text(to).text);
}

static td_code compute_cast(void *kernel, td_kernel_context *context) {
  (void)kernel;
  struct cast cast = {td_kernel_input(context, 0), .dtype = td_kernel_output_dtype(context, 0)};
  if (cast.input.dtype == cast.dtype)
    return td_kernel_set_output(context, 0, td_kernel_input_tensor(context, 0));
  if (td_kernel_value(context, "Truncate").boolean)
    cast.dropped = bits_to_drop(cast.input.dtype, cast.dtype);
  TD_TRY(td_kernel_allocate_output(context, 0, cast.input.rank, cast.input.dims, &cast.output));
  return td_kernel_parallel_for(context, td_view_count(&cast.input), GRAIN, cast_range, &cast);
}

// The last axis holds the small elements that make up a large one.
static td_code compute_bitcast(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view input = td_kernel_input(context, 0);
  td_dtype dtype = td_kernel_output_dtype(context, 0);
  int64_t from = (int64_t)td_dtype_size(input.dtype);
  int64_t to = (int64_t)td_dtype_size(dtype);
  td_shape shape;
  td_shape_init(&shape, &input);
  if (from > to) TD_TRY(td_kernel_insert_axis(context, &shape, shape.rank, from / to));
  if (from < to && (shape.rank == 0 || shape.dims[--shape.rank] != to / from))
    return td_kernel_refuse(context, "the last axis of %s does not make one %s",
                            td_view_type_text(&input).text, td_dtype_text(dtype).text);
  void *out;
  td_copy_plan bytes = {0};
  td_copy_add_dense_axis(&bytes, input.size, 1);
  TD_TRY(td_kernel_allocate_output(context, 0, shape.rank, shape.dims, &out));
  return td_copy_run(context, &bytes, input.data, out, 1);
}

const td_builtin td_cast_ops[] = {
    {"Cast", "x: SrcT", "y: DstT", "SrcT: type; DstT: type; Truncate: bool = false",
     .compute = compute_cast, .create = create_cast},
    {"Bitcast", "input: T", "output: type", "T: numbertype; type: numbertype",
     .compute = compute_bitcast},
    {0},
};
