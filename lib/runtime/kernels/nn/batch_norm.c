// Batch normalisation, in training and in inference, and its gradient. Keras's LayerNormalization
// uses these ops too, with a channel for each row.
#include <math.h>

#include "runtime/kernels/nn/channels.h"
#include "runtime/kernels/support/copy.h"
#include "tensor/view.h"

// A batch of images, seen as [outer, channels, plane].
typedef struct batch {
  td_view x;
  int64_t channels;
  uint64_t plane; // The number of consecutive elements that share a channel.
  uint64_t terms; // The number of elements in each channel.
} batch;

static td_code read_batch(td_kernel_context *context, size_t input, batch *out_batch) {
  td_view x = td_kernel_input(context, input);
  if (x.rank != 4 && x.rank != 5)
    return td_kernel_refuse(context, "x must have rank 4 or 5, but has shape %s",
                            td_view_shape_text(&x).text);
  size_t axis = td_kernel_channel_axis(context, x.rank);
  uint64_t plane = td_dims_count(x.rank - axis - 1, x.dims + axis + 1);
  *out_batch = (batch){x, x.dims[axis], plane, td_multiply(td_dims_count(axis, x.dims), plane)};
  return TD_OK;
}

// For each channel, the sums of `a - a_centre` and of `(a - a_centre) * (b - b_centre)`.
typedef struct moments {
  const batch *batch;
  const float *a, *a_centre;
  const float *b, *b_centre;
  double *sums, *products;
} moments;

TD_VECTORISED static void sum_channels(void *argument, uint64_t begin, uint64_t end) {
  const moments m = *(const moments *)argument;
  uint64_t plane = m.batch->plane;
  uint64_t image = (uint64_t)m.batch->channels * plane;
  for (uint64_t i = begin; i < end; i++)
    m.sums[i] = m.products[i] = 0;
  for (uint64_t outer = 0; outer < m.batch->terms / plane; outer++) {
    const float *a = m.a + outer * image;
    const float *b = m.b + outer * image;
    if (plane == 1) {
      TD_SIMD
      for (uint64_t i = begin; i < end; i++) {
        double offset = (double)a[i] - m.a_centre[i];
        m.sums[i] += offset;
        m.products[i] += offset * ((double)b[i] - m.b_centre[i]);
      }
      continue;
    }
    for (uint64_t channel = begin; channel < end; channel++) {
      double sum = 0, product = 0;
      TD_SIMD_FOLD(+ : sum, product)
      for (uint64_t i = channel * plane; i < (channel + 1) * plane; i++) {
        double offset = (double)a[i] - m.a_centre[channel];
        sum += offset;
        product += offset * ((double)b[i] - m.b_centre[channel]);
      }
      m.sums[channel] += sum;
      m.products[channel] += product;
    }
  }
}

// Sets `sums` and `products`, in scratch memory. The batch must not be empty.
static td_code find_moments(td_kernel_context *context, moments *m) {
  enum { NEIGHBOURS = 64 }; // Channels that are interleaved in memory go to one thread.
  uint64_t channels = (uint64_t)m->batch->channels;
  m->sums = td_kernel_scratch(context, channels, 2 * sizeof(double));
  if (!m->sums) return TD_RESOURCE_EXHAUSTED;
  m->products = m->sums + channels;
  uint64_t grain = td_max(td_grain(m->batch->terms), NEIGHBOURS / m->batch->plane);
  return td_kernel_parallel_for(context, channels, grain, sum_channels, m);
}

// y = (x - mean) * factor + offset, or that plus `added * gain`. The tensors `x`, `added` and `y`
// have the batch's shape, and the others have a number for each channel.
typedef struct affine {
  const batch *batch;
  const float *x, *mean, *factor, *offset;
  const float *added, *gain; // Both may be NULL.
  float *y;
} affine;

// `step` is 1 if each element is of the next channel, and 0 if all are of one.
TD_INLINE void transform(const affine *map, uint64_t first, uint64_t channel, size_t step,
                         size_t count) {
  const float *x = map->x + first;
  const float *mean = map->mean + channel;
  const float *factor = map->factor + channel;
  const float *offset = map->offset + channel;
  float *y = map->y + first;
  TD_SIMD
  for (size_t i = 0; i < count; i++)
    y[i] = (x[i] - mean[i * step]) * factor[i * step] + offset[i * step];
  if (!map->added) return;
  const float *added = map->added + first;
  const float *gain = map->gain + channel;
  TD_SIMD
  for (size_t i = 0; i < count; i++)
    y[i] += added[i] * gain[i * step];
}

TD_VECTORISED static void transform_range(void *argument, uint64_t begin, uint64_t end) {
  const affine *map = argument;
  uint64_t plane = map->batch->plane;
  uint64_t channels = (uint64_t)map->batch->channels;
  while (begin < end) {
    uint64_t channel = begin / plane % channels;
    size_t count =
        (size_t)td_min(plane == 1 ? channels - channel : plane - begin % plane, end - begin);
    if (plane == 1)
      transform(map, begin, channel, 1, count);
    else
      transform(map, begin, channel, 0, count);
    begin += count;
  }
}

static td_code apply_affine(td_kernel_context *context, affine *map) {
  return td_kernel_parallel_for(context, td_view_count(&map->batch->x), TD_GRAIN, transform_range,
                                map);
}

// Makes an output that has `value` for each channel.
static td_code give_vector(td_kernel_context *context, size_t output, int64_t channels, float value,
                           float **out_data) {
  void *data;
  TD_TRY(td_kernel_allocate_output(context, output, 1, &channels, &data));
  *out_data = data;
  return td_fill(context, &value, data, sizeof value, (uint64_t)channels);
}

static const float *floats_of(const td_kernel_context *context, size_t input) {
  return td_kernel_input(context, input).data;
}

// FusedBatchNorm, and its V2 and V3

enum { X, SCALE, OFFSET, MEAN, VARIANCE };
enum { Y, NEW_MEAN, NEW_VARIANCE, USED_MEAN, USED_VARIANCE, RESERVED };

static td_code check_batch_norm(td_kernel_context *context, const batch *images) {
  if (td_kernel_input(context, SCALE).dtype != TD_FLOAT32)
    return td_kernel_refuse(context, "U must be float32");
  TD_TRY(td_kernel_check_channels(context, SCALE, "scale", images->channels));
  TD_TRY(td_kernel_check_channels(context, OFFSET, "offset", images->channels));
  if (td_kernel_value(context, "is_training").boolean &&
      td_kernel_value(context, "exponential_avg_factor").real == 1)
    return TD_OK; // The running statistics are not read, and are often empty.
  TD_TRY(td_kernel_check_channels(context, MEAN, "mean", images->channels));
  return td_kernel_check_channels(context, VARIANCE, "variance", images->channels);
}

// Finds the batch's own mean and variance, and moves the running ones toward them. The running
// variance has Bessel's correction.
static td_code learn(td_kernel_context *context, const batch *images, float *const statistics[]) {
  const float *x = images->x.data;
  float *mean = statistics[USED_MEAN];
  // The moments are taken about each channel's first element, so that a mean that is far larger
  // than the deviation costs no precision.
  for (int64_t i = 0; i < images->channels; i++) {
    float first = x[(uint64_t)i * images->plane];
    mean[i] = isfinite(first) ? first : 0;
  }
  moments m = {images, x, mean, x, mean, NULL, NULL};
  TD_TRY(find_moments(context, &m));
  float rate = td_kernel_value(context, "exponential_avg_factor").real;
  double terms = (double)images->terms;
  for (int64_t i = 0; i < images->channels; i++) {
    double shift = m.sums[i] / terms;
    double variance = m.products[i] / terms - shift * shift;
    mean[i] = (float)(mean[i] + shift);
    statistics[USED_VARIANCE][i] = (float)variance;
    statistics[NEW_MEAN][i] = rate * mean[i];
    statistics[NEW_VARIANCE][i] = rate * (float)(variance * terms / fmax(terms - 1, 1));
    if (rate == 1) continue;
    statistics[NEW_MEAN][i] += (1 - rate) * floats_of(context, MEAN)[i];
    statistics[NEW_VARIANCE][i] += (1 - rate) * floats_of(context, VARIANCE)[i];
  }
  return TD_OK;
}

// As in TensorFlow, the statistics of an empty batch are NaN.
static td_code give_statistics(td_kernel_context *context, const batch *images) {
  bool is_empty = images->x.size == 0;
  if (!is_empty && !td_kernel_value(context, "is_training").boolean) {
    for (size_t i = NEW_MEAN; i <= USED_VARIANCE; i++) {
      size_t input = i == NEW_MEAN || i == USED_MEAN ? MEAN : VARIANCE;
      TD_TRY(td_kernel_set_output(context, i, td_kernel_input_tensor(context, input)));
    }
    return TD_OK;
  }
  float *statistics[RESERVED];
  for (size_t i = NEW_MEAN; i <= USED_VARIANCE; i++)
    TD_TRY(give_vector(context, i, images->channels, NAN, &statistics[i]));
  return is_empty ? TD_OK : learn(context, images, statistics);
}

static td_code compute_batch_norm(void *kernel, td_kernel_context *context) {
  (void)kernel;
  batch images;
  void *out;
  TD_TRY(read_batch(context, X, &images));
  TD_TRY(check_batch_norm(context, &images));
  TD_TRY(give_statistics(context, &images));
  if (td_kernel_output_count(context) > RESERVED) {
    TD_TRY(td_kernel_allocate_output(context, RESERVED, 0, NULL, &out));
    *(float *)out = 0;
  }
  TD_TRY(
      td_kernel_forward_or_allocate_output(context, 1 << X, Y, images.x.rank, images.x.dims, &out));
  if (!out) return TD_OK;
  float *factor = td_kernel_scratch(context, (uint64_t)images.channels, sizeof *factor);
  if (!factor) return TD_RESOURCE_EXHAUSTED;
  const float *mean = td_tensor_view(td_kernel_outputs(context)[USED_MEAN]).data;
  const float *variance = td_tensor_view(td_kernel_outputs(context)[USED_VARIANCE]).data;
  const float *scale = floats_of(context, SCALE);
  float epsilon = td_kernel_value(context, "epsilon").real;
  for (int64_t i = 0; i < images.channels; i++)
    factor[i] = 1 / sqrtf(variance[i] + epsilon) * scale[i];
  return apply_affine(context, &(affine){&images, images.x.data, mean, factor,
                                         floats_of(context, OFFSET), .y = out});
}

// FusedBatchNormGradV3

enum { GRAD_DY, GRAD_X, GRAD_SCALE, GRAD_MEAN, GRAD_VARIANCE };
enum { DX, DSCALE, DOFFSET, FIRST_UNUSED, LAST_UNUSED };

static td_code check_gradient(td_kernel_context *context, const batch *images) {
  td_view dy = td_kernel_input(context, GRAD_DY);
  if (!td_view_same_shape(&dy, &images->x))
    return td_kernel_refuse(context, "y_backprop must have the shape of x, %s, but has %s",
                            td_view_shape_text(&images->x).text, td_view_shape_text(&dy).text);
  TD_TRY(td_kernel_check_channels(context, GRAD_SCALE, "scale", images->channels));
  TD_TRY(td_kernel_check_channels(context, GRAD_MEAN, "reserve_space_1", images->channels));
  return td_kernel_check_channels(context, GRAD_VARIANCE, "reserve_space_2", images->channels);
}

// In inference, dx is dy times each channel's gain. In training, x also moves the mean and the
// variance, which adds a term that is linear in x. `dscale` and `doffset` start as zeros.
static td_code propagate(td_kernel_context *context, const batch *images, float *dx, float *dscale,
                         float *doffset) {
  uint64_t channels = (uint64_t)images->channels;
  const float *dy = floats_of(context, GRAD_DY);
  const float *mean = floats_of(context, GRAD_MEAN);
  float *zeros = td_kernel_scratch(context, channels, 4 * sizeof *zeros);
  if (!zeros) return TD_RESOURCE_EXHAUSTED;
  float *gain = zeros + channels, *slope = gain + channels, *shift = slope + channels;
  memset(zeros, 0, channels * sizeof *zeros);
  moments m = {images, dy, zeros, images->x.data, mean, NULL, NULL};
  TD_TRY(find_moments(context, &m));
  const float *scale = floats_of(context, GRAD_SCALE);
  const float *variance = floats_of(context, GRAD_VARIANCE);
  double epsilon = td_kernel_value(context, "epsilon").real;
  for (uint64_t i = 0; i < channels; i++) {
    double inverse = 1 / sqrt(variance[i] + epsilon);
    doffset[i] = (float)m.sums[i];
    dscale[i] = (float)(m.products[i] * inverse);
    gain[i] = (float)(scale[i] * inverse);
    slope[i] = (float)(-gain[i] * m.products[i] * inverse * inverse / (double)images->terms);
    shift[i] = (float)(-gain[i] * m.sums[i] / (double)images->terms);
  }
  if (td_kernel_value(context, "is_training").boolean)
    return apply_affine(context, &(affine){images, m.b, mean, slope, shift, dy, gain, dx});
  return apply_affine(context, &(affine){images, dy, zeros, gain, zeros, .y = dx});
}

static td_code compute_batch_norm_gradient(void *kernel, td_kernel_context *context) {
  (void)kernel;
  batch images;
  void *dx;
  float *outputs[LAST_UNUSED + 1];
  TD_TRY(read_batch(context, GRAD_X, &images));
  TD_TRY(check_gradient(context, &images));
  for (size_t i = DSCALE; i <= LAST_UNUSED; i++)
    TD_TRY(give_vector(context, i, i < FIRST_UNUSED ? images.channels : 0, 0, &outputs[i]));
  TD_TRY(td_kernel_forward_or_allocate_output(context, 1 << GRAD_X, DX, images.x.rank,
                                              images.x.dims, &dx));
  return dx ? propagate(context, &images, dx, outputs[DSCALE], outputs[DOFFSET]) : TD_OK;
}

#define INPUTS(U) "x: T; scale: " U "; offset: " U "; mean: " U "; variance: " U
#define OUTPUTS(U)                                                                                 \
  "y: T; batch_mean: " U "; batch_variance: " U "; reserve_space_1: " U "; reserve_space_2: " U
#define TYPES "T: {half, bfloat16, float}; "
#define RUNNING "; exponential_avg_factor: float = 1.0"
#define ATTRS(layouts)                                                                             \
  "; epsilon: float = 0.0001; is_training: bool = true; data_format: {" layouts "} = 'NHWC'"
#define FLAT "'NHWC', 'NCHW'"
#define ANY_RANK FLAT ", 'NDHWC', 'NCDHW'"
#define SINGLE TD_DTYPE_BIT(TD_FLOAT32)

const td_builtin td_batch_norm_ops[] = {
    {"FusedBatchNorm", INPUTS("T"), OUTPUTS("T"), "T: {float}" RUNNING ATTRS(FLAT),
     .compute = compute_batch_norm},
    {"FusedBatchNormV2", INPUTS("U"), OUTPUTS("U"), TYPES "U: {float}" RUNNING ATTRS(FLAT),
     .compute = compute_batch_norm, .dtypes = SINGLE},
    {"FusedBatchNormV3", INPUTS("U"), OUTPUTS("U") "; reserve_space_3: U",
     TYPES "U: {bfloat16, float}" RUNNING ATTRS(ANY_RANK), .compute = compute_batch_norm,
     .dtypes = SINGLE},
    {"FusedBatchNormGradV3",
     "y_backprop: T; x: T; scale: float; reserve_space_1: U; reserve_space_2: U; reserve_space_3: "
     "U",
     "x_backprop: T; scale_backprop: U; offset_backprop: U; reserve_space_4: U; reserve_space_5: U",
     TYPES "U: {float}" ATTRS(ANY_RANK), .compute = compute_batch_norm_gradient, .dtypes = SINGLE},
    {0},
};
