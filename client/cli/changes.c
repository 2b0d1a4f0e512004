#include "client/cli/changes.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "client/cli/print.h"
#include "tensor/scalar.h"

enum {
  PIECE_SIZE = 128 << 10, // A piece of each tensor stays in the CPU's cache.
  RUN_SIZE = 2 << 10,     // A run that has not changed costs only a memcmp.
};

// The same range of both tensors.
struct run {
  const td_dtype_info *info;
  const float *values; // NULL for a dtype of more than two bytes.
  bool is_paired;      // Each byte has two values, whose dtype `info` and `values` describe.
  const uint8_t *old;
  const uint8_t *new;
  size_t size;
  uint16_t changed[RUN_SIZE]; // The offset of each element that has changed.
  size_t changed_count;
};

// It has no branch on the data, since changes are scattered and could not be predicted.
static inline void find_changes_of_size(struct run *run, size_t element_size) {
  size_t count = 0;
  for (size_t offset = 0; offset < run->size; offset += element_size) {
    run->changed[count] = (uint16_t)offset;
    count += memcmp(run->old + offset, run->new + offset, element_size) != 0;
  }
  run->changed_count = count;
}

// With a constant size, the compiler turns each memcmp into one comparison.
static void find_changes(struct run *run) {
  switch (run->info->size) {
  case 1:
    find_changes_of_size(run, 1);
    break;
  case 2:
    find_changes_of_size(run, 2);
    break;
  case 4:
    find_changes_of_size(run, 4);
    break;
  case 8:
    find_changes_of_size(run, 8);
    break;
  default:
    find_changes_of_size(run, run->info->size);
  }
}

static long double measure_integers(const struct run *run) {
  uint64_t bias = run->info->kind == TD_KIND_SIGNED ? UINT64_C(1) << 63 : 0;
  uint64_t largest = 0;
  for (size_t i = 0; i < run->changed_count; i++) {
    uint64_t old = td_scalar_integer(run->info, run->old + run->changed[i]) ^ bias;
    uint64_t new = td_scalar_integer(run->info, run->new + run->changed[i]) ^ bias;
    largest = td_max(largest, td_max(old, new) - td_min(old, new));
  }
  return (long double)largest;
}

static inline double load_real(const struct run *run, const uint8_t *scalar) {
  if (!run->values) return td_scalar_real(run->info, scalar);
  return run->values[run->info->size == 1 ? scalar[0] : scalar[0] | scalar[1] << 8];
}

// Equal infinities are 0 apart, so the result is NaN only if one of the scalars is.
static inline double real_distance(const struct run *run, size_t offset) {
  double old = load_real(run, run->old + offset);
  double new = load_real(run, run->new + offset);
  return old == new ? 0 : fabs(old - new);
}

static double complex_distance(const struct run *run, size_t offset) {
  double real = real_distance(run, offset);
  double imaginary = real_distance(run, offset + td_scalar_size(run->info));
  return isnan(real) || isnan(imaginary) ? NAN : hypot(real, imaginary);
}

static double pair_distance(const struct run *run, size_t offset) {
  uint8_t old = run->old[offset];
  uint8_t new = run->new[offset];
  return fmaxf(fabsf(run->values[old & 15] - run->values[new & 15]),
               fabsf(run->values[old >> 4] - run->values[new >> 4]));
}

static long double measure_reals(const struct run *run, uint64_t *nan_count) {
  bool is_complex = run->info->kind == TD_KIND_COMPLEX;
  double largest = 0;
  for (size_t i = 0; i < run->changed_count; i++) {
    double distance = is_complex       ? complex_distance(run, run->changed[i])
                      : run->is_paired ? pair_distance(run, run->changed[i])
                                       : real_distance(run, run->changed[i]);
    if (isnan(distance)) ++*nan_count;
    if (distance > largest) largest = distance;
  }
  return largest;
}

static void compare_run(struct run *run, td_changes *changes) {
  if (memcmp(run->old, run->new, run->size) == 0) return;
  find_changes(run);
  changes->changed += run->changed_count;
  long double largest = td_is_integer(run->info) && !run->values
                            ? measure_integers(run)
                            : measure_reals(run, &changes->nan_count);
  if (largest > changes->largest) changes->largest = largest;
}

// A float holds every value of such a dtype exactly, and a table is many times quicker than
// td_scalar_real.
static td_code tabulate(td_comparer *comparer, td_dtype dtype, td_error *error) {
  const td_dtype_info *info = td_dtype_info_of(dtype);
  if (info->size > sizeof(uint16_t) || comparer->values[dtype]) return TD_OK;
  uint32_t count = 1U << 8 * info->size;
  float *values = td_arena_allocate(comparer->arena, count, sizeof *values, error);
  if (!values) return TD_RESOURCE_EXHAUSTED;
  for (uint32_t bits = 0; bits < count; bits++)
    values[bits] = (float)td_scalar_real(info, &bits);
  comparer->values[dtype] = values;
  return TD_OK;
}

static td_code compare_numbers(td_comparer *comparer, const td_operand *old, const td_operand *new,
                               td_changes *changes, td_error *error) {
  td_dtype paired = td_dtype_of_pair(old->view->dtype);
  td_dtype dtype = paired ? paired : old->view->dtype;
  TD_TRY(tabulate(comparer, dtype, error));
  if (!comparer->pieces)
    comparer->pieces = td_arena_allocate(comparer->arena, 2, PIECE_SIZE, error);
  if (!comparer->pieces) return TD_RESOURCE_EXHAUSTED;
  uint8_t *old_piece = comparer->pieces;
  uint8_t *new_piece = comparer->pieces + PIECE_SIZE;
  struct run run = {.info = td_dtype_info_of(dtype),
                    .values = comparer->values[dtype],
                    .is_paired = paired != TD_NO_DTYPE};
  for (uint64_t left = old->view->size, size; left > 0; left -= size) {
    size = td_min(left, PIECE_SIZE);
    TD_TRY(old->pull(old->context, old_piece, size, error));
    TD_TRY(new->pull(new->context, new_piece, size, error));
    for (size_t offset = 0; offset < size; offset += run.size) {
      run.old = old_piece + offset;
      run.new = new_piece + offset;
      run.size = td_min(size - offset, RUN_SIZE);
      compare_run(&run, changes);
    }
  }
  return TD_OK;
}

td_code td_compare_tensors(td_comparer *comparer, const td_operand *old, const td_operand *new,
                           td_changes *out_changes, td_error *error) {
  *out_changes = (td_changes){0};
  uint64_t least_size;
  TD_TRY(td_view_measure(old->view, &out_changes->count, &least_size, error));
  return old->view->dtype == TD_STRING
             ? td_compare_string_tensors(old, new, &out_changes->changed, error)
             : compare_numbers(comparer, old, new, out_changes, error);
}
