// The ops on the diagonals of matrices. A band of diagonals is given as rows of equal length, with
// the highest diagonal first.
#include <inttypes.h>

#include "runtime/kernels/support/items.h"
#include "runtime/kernels/support/loops.h"
#include "tensor/view.h"

struct band {
  int64_t lowest, highest; // The main diagonal is 0, and the diagonals above it are positive.
};

static int64_t least(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static int64_t rows_above(int64_t diagonal) {
  return diagonal < 0 ? -diagonal : 0;
}

static int64_t columns_before(int64_t diagonal) {
  return diagonal > 0 ? diagonal : 0;
}

// Returns the length of the band's longest diagonal.
static int64_t length_of(struct band band, const int64_t sides[2]) {
  return least(sides[0] - rows_above(band.highest), sides[1] - columns_before(band.lowest));
}

static td_code read_band(td_kernel_context *context, size_t input, struct band *out_band) {
  td_shape k;
  TD_TRY(td_kernel_read_dims(context, input, "k", &k));
  if (k.rank < 1 || k.rank > 2 || k.dims[0] > k.dims[k.rank - 1])
    return td_kernel_refuse(context, "k must be a diagonal, or the lowest and the highest, not %s",
                            td_shape_text(&k).text);
  *out_band = (struct band){k.dims[0], k.dims[k.rank - 1]};
  return TD_OK;
}

// Returns whether a diagonal that is shorter than its row is aligned to the left of the row.
static bool is_on_the_left(const td_kernel_context *context, int64_t diagonal) {
  return td_kernel_attr_is(context, "align", "LEFT_LEFT") ||
         td_kernel_attr_is(context, "align", diagonal > 0 ? "LEFT_RIGHT" : "RIGHT_LEFT");
}

// The caller has checked the input's shape.
static td_code write_band(td_kernel_context *context, size_t input, struct band band,
                          const td_output *output) {
  if (td_kernel_input(context, input).size == 0) return td_output_end(context, output);
  const void *items;
  TD_TRY(td_kernel_input_items(context, input, &items));
  const int64_t *sides = output->shape->dims + output->shape->rank - 2;
  int64_t room = length_of(band, sides);
  uint64_t area = td_dims_count(2, sides);
  for (int64_t k = band.lowest; k <= band.highest; k++) {
    int64_t length = length_of((struct band){k, k}, sides);
    if (length <= 0) continue;
    int64_t start = (band.highest - k) * room + (is_on_the_left(context, k) ? 0 : room - length);
    td_copy_plan copy = {(uint64_t)start,
                         .to = (uint64_t)(rows_above(k) * sides[1] + columns_before(k))};
    td_copy_add_axis(&copy, (uint64_t)length, 1, (uint64_t)sides[1] + 1);
    td_copy_add_axis(&copy, output->count / area,
                     (uint64_t)((band.highest - band.lowest + 1) * room), area);
    TD_TRY(td_copy_run(context, &copy, items, output->items, output->item_size));
  }
  return td_output_end(context, output);
}

// A side that is given as -1 is made as short as possible. If both sides are -1, the matrix is
// square.
static td_code find_sides(td_kernel_context *context, struct band band, int64_t length,
                          int64_t sides[2]) {
  TD_TRY(td_kernel_read_scalar(context, 2, "num_rows", &sides[0]));
  TD_TRY(td_kernel_read_scalar(context, 3, "num_cols", &sides[1]));
  if (length > INT32_MAX)
    return td_kernel_refuse(context, "a diagonal of %" PRId64 " elements is too long", length);
  int64_t rows = length + rows_above(band.highest);
  int64_t columns = length + columns_before(band.lowest);
  if (sides[0] == -1 && sides[1] == -1) sides[0] = sides[1] = -least(-rows, -columns);
  if (sides[0] == -1) sides[0] = rows;
  if (sides[1] == -1) sides[1] = columns;
  if (length_of(band, sides) == length) return TD_OK;
  return td_kernel_refuse(
      context, "diagonals of length %" PRId64 " do not span a matrix of %" PRId64 " by %" PRId64,
      length, sides[0], sides[1]);
}

static td_code compute_matrix_diag(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view diagonals = td_kernel_input(context, 0);
  struct band band;
  TD_TRY(read_band(context, 1, &band));
  int64_t count = band.highest - band.lowest + 1;
  if (diagonals.rank < (count > 1 ? 2 : 1) ||
      (count > 1 && diagonals.dims[diagonals.rank - 2] != count))
    return td_kernel_refuse(context, "the shape %s is not that of %" PRId64 " diagonals",
                            td_view_shape_text(&diagonals).text, count);
  td_shape shape;
  td_shape_init(&shape, &diagonals);
  if (count == 1) TD_TRY(td_kernel_insert_axis(context, &shape, shape.rank, 0));
  TD_TRY(
      find_sides(context, band, diagonals.dims[diagonals.rank - 1], shape.dims + shape.rank - 2));
  const void *padding;
  td_output output;
  TD_TRY(td_kernel_check_single(context, 4, "padding_value"));
  TD_TRY(td_kernel_input_items(context, 4, &padding));
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  TD_TRY(td_fill(context, padding, output.items, output.item_size, output.count));
  return write_band(context, 0, band, &output);
}

static td_code check_band_fits(td_kernel_context *context, struct band band,
                               const td_view *matrices) {
  const int64_t *sides = matrices->dims + matrices->rank - 2;
  const int64_t ends[] = {band.lowest, band.highest};
  for (size_t i = 0; i < TD_COUNT_OF(ends); i++) {
    if (ends[i] != 0 && (ends[i] <= -sides[0] || ends[i] >= sides[1]))
      return td_kernel_refuse(context, "the shape %s has no diagonal %" PRId64,
                              td_view_shape_text(matrices).text, ends[i]);
  }
  td_shape shape;
  td_shape_init(&shape, matrices);
  shape.dims[shape.rank - 2] = band.highest - band.lowest + 1;
  shape.rank -= band.lowest == band.highest;
  shape.dims[shape.rank - 1] = length_of(band, sides);
  td_view given = td_kernel_input(context, 1);
  if (td_view_same_shape(&given, &(td_view){.rank = shape.rank, .dims = shape.dims})) return TD_OK;
  return td_kernel_refuse(context, "the diagonals must have shape %s, not %s",
                          td_shape_text(&shape).text, td_view_shape_text(&given).text);
}

static td_code check_matrices(td_kernel_context *context, const td_view *matrices) {
  if (matrices->rank >= 2) return TD_OK;
  return td_kernel_refuse(context, "the input must have rank 2 or more, but has shape %s",
                          td_view_shape_text(matrices).text);
}

static td_code compute_set_diag(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view matrices = td_kernel_input(context, 0);
  TD_TRY(check_matrices(context, &matrices));
  struct band band;
  TD_TRY(read_band(context, 2, &band));
  TD_TRY(check_band_fits(context, band, &matrices));
  td_shape shape;
  td_shape_init(&shape, &matrices);
  const void *items;
  td_output output;
  TD_TRY(td_kernel_input_items(context, 0, &items));
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  td_copy_plan all = {0};
  td_copy_add_dense_axis(&all, output.count, 1);
  TD_TRY(td_copy_run(context, &all, items, output.items, output.item_size));
  return write_band(context, 1, band, &output);
}

// The first half of the axes index a matrix's rows, and the second half its columns.
static td_code compute_diag_part(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view input = td_kernel_input(context, 0);
  td_view half = {.rank = input.rank / 2, .dims = input.dims};
  if (!td_view_same_shape(
          &half, &(td_view){.rank = input.rank - half.rank, .dims = input.dims + half.rank}))
    return td_kernel_refuse(context, "the shape %s is not made of two equal halves",
                            td_view_shape_text(&input).text);
  td_shape shape;
  td_shape_init(&shape, &half);
  td_copy_plan copy = {0};
  td_copy_add_dense_axis(&copy, td_view_count(&half), td_view_count(&half) + 1);
  return td_kernel_rearrange(context, &shape, &copy);
}

// Reads the number of diagonals to keep on one side of the main one. Negative means all.
static td_code read_reach(td_kernel_context *context, size_t input, const char *name, int64_t side,
                          int64_t *out_reach) {
  TD_TRY(td_kernel_read_scalar(context, input, name, out_reach));
  if (*out_reach < 0) *out_reach = side;
  if (*out_reach <= side) return TD_OK;
  return td_kernel_refuse(context, "%s is %" PRId64 ", but must be at most %" PRId64, name,
                          *out_reach, side);
}

static td_code compute_band_part(void *kernel, td_kernel_context *context) {
  (void)kernel;
  td_view matrices = td_kernel_input(context, 0);
  TD_TRY(check_matrices(context, &matrices));
  const int64_t *sides = matrices.dims + matrices.rank - 2;
  int64_t below;
  int64_t above;
  TD_TRY(read_reach(context, 1, "num_lower", sides[0], &below));
  TD_TRY(read_reach(context, 2, "num_upper", sides[1], &above));
  td_shape shape;
  td_shape_init(&shape, &matrices);
  const void *items;
  td_output output;
  TD_TRY(td_kernel_input_items(context, 0, &items));
  TD_TRY(td_output_begin(context, 0, &shape, &output));
  TD_TRY(td_fill(context, td_zero_item, output.items, output.item_size, output.count));
  for (uint64_t line = 0; line * (uint64_t)sides[1] < output.count; line++) {
    TD_TRY(td_kernel_poll(context, line));
    int64_t row = (int64_t)line % sides[0];
    int64_t begin = row - least(row, below);
    int64_t end = least(row + above + 1, sides[1]);
    if (begin >= end) continue;
    uint64_t offset = (line * (uint64_t)sides[1] + (uint64_t)begin) * output.item_size;
    memcpy((char *)output.items + offset, (const char *)items + offset,
           (size_t)(end - begin) * output.item_size);
  }
  return td_output_end(context, &output);
}

#define ALIGN                                                                                      \
  "T: type; align: {'LEFT_RIGHT', 'RIGHT_LEFT', 'LEFT_LEFT', 'RIGHT_RIGHT'} = 'RIGHT_LEFT'"

const td_builtin td_diagonal_ops[] = {
    {"MatrixDiagV3", "diagonal: T; k: int32; num_rows: int32; num_cols: int32; padding_value: T",
     "output: T", ALIGN, .compute = compute_matrix_diag},
    {"MatrixSetDiagV3", "input: T; diagonal: T; k: int32", "output: T", ALIGN,
     .compute = compute_set_diag},
    {"MatrixBandPart", "input: T; num_lower: Tindex; num_upper: Tindex", "band: T",
     "T: type; Tindex: {int32, int64} = DT_INT64", .compute = compute_band_part},
    {"DiagPart", "input: T", "diagonal: T",
     "T: {" TD_FLOAT_NAMES ", " TD_COMPLEX_NAMES ", int32, int64}", .compute = compute_diag_part},
    {0},
};
