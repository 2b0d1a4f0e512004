// ResizeBilinear and ResizeNearestNeighbor. Positions are computed in float32, as in TensorFlow, so
// that the same pixels are chosen.
#include <inttypes.h>
#include <math.h>

#include "runtime/kernels/math/cast.h"
#include "runtime/kernels/nn/window.h"

// Where one row or column of the output lies in the input: `weight` of the way from `low` to
// `high`.
typedef struct source {
  uint64_t low, high;
  float weight;
} source;

typedef struct resize {
  bool is_bilinear;
  td_view images;
  int64_t dims[TD_IMAGE_RANK]; // The output's.
  const source *rows, *columns;
  char *out;
} resize;

static uint64_t clamp(float position, int64_t length) {
  return position > 0 ? td_min((uint64_t)position, (uint64_t)length - 1) : 0;
}

static td_code find_sources(td_kernel_context *context, const resize *self, size_t axis,
                            const source **out_sources) {
  int64_t from = self->images.dims[axis];
  int64_t to = self->dims[axis];
  source *sources = td_kernel_scratch(context, (uint64_t)to, sizeof *sources);
  if (!sources) return TD_RESOURCE_EXHAUSTED;
  bool aligns = td_kernel_value(context, "align_corners").boolean;
  float centre = td_kernel_value(context, "half_pixel_centers").boolean ? 0.5F : 0;
  float scale = aligns && to > 1 ? (float)(from - 1) / (float)(to - 1) : (float)from / (float)to;
  for (int64_t i = 0; i < to; i++) {
    float at = ((float)i + centre) * scale;
    if (self->is_bilinear) {
      at -= centre;
      sources[i] = (source){clamp(floorf(at), from), clamp(ceilf(at), from), at - floorf(at)};
    } else {
      sources[i] = (source){.low = clamp(aligns ? roundf(at) : floorf(at), from)};
    }
  }
  *out_sources = sources;
  return TD_OK;
}

static td_code read_sizes(td_kernel_context *context, resize *self) {
  const td_view *images = &self->images;
  td_shape size;
  if (td_kernel_value(context, "align_corners").boolean &&
      td_kernel_value(context, "half_pixel_centers").boolean)
    return td_kernel_refuse(context, "align_corners cannot go with half_pixel_centers");
  if (images->rank != TD_IMAGE_RANK || td_dims_count(TD_IMAGE_RANK - 1, images->dims + 1) == 0 ||
      images->dims[TD_HEIGHT] > INT32_MAX || images->dims[TD_WIDTH] > INT32_MAX)
    return td_kernel_refuse(context,
                            "images must have rank 4, a channel, and sides from 1 to %d, but has "
                            "shape %s",
                            INT32_MAX, td_view_shape_text(images).text);
  TD_TRY(td_kernel_read_vector(context, 1, "size", &size));
  if (size.rank != 2 || size.dims[0] < 1 || size.dims[1] < 1)
    return td_kernel_refuse(context, "size must be two positive numbers, but is %s",
                            td_shape_text(&size).text);
  memcpy(self->dims, images->dims, sizeof self->dims);
  self->dims[TD_HEIGHT] = size.dims[0];
  self->dims[TD_WIDTH] = size.dims[1];
  return TD_OK;
}

// Returns the number of the first pixel in a row of the input. `line` counts the output's rows.
static uint64_t first_pixel(const resize *self, uint64_t line, uint64_t row) {
  uint64_t image = line / (uint64_t)self->dims[TD_HEIGHT];
  const int64_t *dims = self->images.dims;
  return (image * (uint64_t)dims[TD_HEIGHT] + row) * (uint64_t)dims[TD_WIDTH];
}

static void pick_lines(void *argument, uint64_t begin, uint64_t end) {
  const resize *self = argument;
  size_t size = (size_t)self->dims[TD_CHANNELS] * td_dtype_size(self->images.dtype);
  uint64_t width = (uint64_t)self->dims[TD_WIDTH];
  for (uint64_t line = begin; line < end; line++) {
    source row = self->rows[line % (uint64_t)self->dims[TD_HEIGHT]];
    const char *pixels = (const char *)self->images.data + first_pixel(self, line, row.low) * size;
    for (uint64_t x = 0; x < width; x++)
      memcpy(self->out + (line * width + x) * size, pixels + self->columns[x].low * size, size);
  }
}

TD_VECTORISED static void blend_lines(void *argument, uint64_t begin, uint64_t end) {
  const resize *self = argument;
  const float *data = self->images.data;
  uint64_t channels = (uint64_t)self->dims[TD_CHANNELS];
  uint64_t width = (uint64_t)self->dims[TD_WIDTH];
  for (uint64_t line = begin; line < end; line++) {
    source row = self->rows[line % (uint64_t)self->dims[TD_HEIGHT]];
    const float *above = data + first_pixel(self, line, row.low) * channels;
    const float *below = data + first_pixel(self, line, row.high) * channels;
    for (uint64_t x = 0; x < width; x++) {
      float *out = (float *)self->out + (line * width + x) * channels;
      uint64_t left = self->columns[x].low * channels;
      uint64_t right = self->columns[x].high * channels;
      float weight = self->columns[x].weight;
      TD_SIMD
      for (uint64_t i = 0; i < channels; i++) {
        float top = above[left + i] + (above[right + i] - above[left + i]) * weight;
        float bottom = below[left + i] + (below[right + i] - below[left + i]) * weight;
        out[i] = top + (bottom - top) * row.weight;
      }
    }
  }
}

// Points the images' data to their values as float32.
static td_code convert(td_kernel_context *context, td_view *images) {
  if (images->dtype == TD_FLOAT32) return TD_OK;
  float *values = td_kernel_scratch(context, td_view_count(images), sizeof *values);
  if (!values) return TD_RESOURCE_EXHAUSTED;
  TD_TRY(td_kernel_cast(context, images, TD_FLOAT32, values));
  images->data = values;
  return TD_OK;
}

static td_code compute_resize(void *is_bilinear, td_kernel_context *context) {
  resize self = {*(const bool *)is_bilinear, .images = td_kernel_input(context, 0)};
  void *out;
  TD_TRY(read_sizes(context, &self));
  TD_TRY(td_kernel_allocate_output(context, 0, TD_IMAGE_RANK, self.dims, &out));
  if (!out) return TD_OK;
  self.out = out;
  // Blending at the same size would turn an infinity into NaN.
  if (self.is_bilinear && memcmp(self.dims, self.images.dims, sizeof self.dims) == 0)
    return td_kernel_cast(context, &self.images, TD_FLOAT32, out);
  if (self.is_bilinear) TD_TRY(convert(context, &self.images));
  TD_TRY(find_sources(context, &self, TD_HEIGHT, &self.rows));
  TD_TRY(find_sources(context, &self, TD_WIDTH, &self.columns));
  return td_kernel_parallel_for(context, td_dims_count(2, self.dims),
                                td_grain(td_dims_count(2, self.dims + TD_WIDTH)),
                                self.is_bilinear ? blend_lines : pick_lines, &self);
}

#define RESIZE(output, is_bilinear)                                                                \
  "images: T; size: int32", "resized_images: " output,                                             \
      "T: {" TD_FLOAT_NAMES ", " TD_SIGNED_NAMES ", uint8, uint16}; align_corners: bool = false; " \
      "half_pixel_centers: bool = false",                                                          \
      .compute = compute_resize, .data = (&(const bool){is_bilinear})

const td_builtin td_resize_ops[] = {
    {"ResizeBilinear", RESIZE("float", true)},
    {"ResizeNearestNeighbor", RESIZE("T", false)},
    {0},
};
