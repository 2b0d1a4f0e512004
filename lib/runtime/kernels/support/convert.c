#include "runtime/kernels/support/convert.h"

#include <math.h>

#include "runtime/kernels/math/elementary.h"
#include "runtime/kernels/support/loops.h"
#include "tensor/dtype.h"

// Rounds to nearest, with ties to even.
static uint32_t round_off(uint32_t bits, unsigned dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static inline uint16_t to_bfloat16(float value) {
  uint32_t bits = td_bits_of(value);
  return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : round_off(bits, 16));
}

enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7c00, HALF_NAN = 0x7e00, HALF_LEAST_NORMAL = 0x400 };
enum { HALF_DROPPED = 23 - 10, HALF_REBIAS = (127 - 15) << 23 };

static inline float from_half(uint16_t half) {
  uint32_t magnitude = half & (HALF_SIGN - 1U);
  uint32_t bits = (magnitude << HALF_DROPPED) + HALF_REBIAS;
  if (magnitude >= HALF_INFINITY) bits += HALF_REBIAS;
  if (magnitude < HALF_LEAST_NORMAL) bits = td_bits_of((float)magnitude * 0x1p-24F);
  return td_float_of(bits | (uint32_t)(half & HALF_SIGN) << 16);
}

static inline uint16_t to_half(float value) {
  float size = fabsf(value);
  uint32_t half = isnan(size) ? HALF_NAN : HALF_INFINITY;
  if (size < 0x1p-14F) // Floats near 0.5 are as far apart as float16's subnormals.
    half = td_bits_of(size + 0.5F) - td_bits_of(0.5F);
  else if (size < 0x1p16F)
    half = round_off(td_bits_of(size) - HALF_REBIAS, HALF_DROPPED);
  return (uint16_t)(half | (td_bits_of(value) >> 16 & HALF_SIGN));
}

static int32_t to_int32(double value) {
  return fabs(value) < 0x1p31 ? (int32_t)value : INT32_MIN;
}

static int64_t to_int64(double value) {
  return fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;
}

static uint64_t to_uint64(double value) {
  return value >= 0 && value < 0x1p64 ? (uint64_t)value : (uint64_t)to_int64(value);
}

// NOLINTBEGIN(bugprone-macro-parentheses): types cannot have them.
#define LOAD(name, From, To, expression)                                                           \
  TD_VECTORISED static void name(const void *from, To *to, size_t count) {                         \
    TD_SIMD                                                                                        \
    for (size_t i = 0; i < count; i++) {                                                           \
      From x = ((const From *)from)[i];                                                            \
      to[i] = (To)(expression);                                                                    \
    }                                                                                              \
  }
#define STORE(name, From, To, expression)                                                          \
  TD_VECTORISED static void name(const From *from, void *to, size_t count) {                       \
    TD_SIMD                                                                                        \
    for (size_t i = 0; i < count; i++) {                                                           \
      From x = from[i];                                                                            \
      ((To *)to)[i] = (To)(expression);                                                            \
    }                                                                                              \
  }
// NOLINTEND(bugprone-macro-parentheses)

// The signed and the unsigned integers of one width are stored in the same way.
#define INTEGERS(width, rounded)                                                                   \
  LOAD(load_int##width, int##width##_t, double, x)                                                 \
  LOAD(load_uint##width, uint##width##_t, double, x)                                               \
  LOAD(extend_int##width, int##width##_t, uint64_t, (int64_t)x)                                    \
  LOAD(extend_uint##width, uint##width##_t, uint64_t, x)                                           \
  STORE(wrap_##width, uint64_t, uint##width##_t, x)                                                \
  STORE(store_int##width, double, uint##width##_t, rounded)

INTEGERS(8, to_int32(x))
INTEGERS(16, to_int32(x))
INTEGERS(32, to_int32(x))
INTEGERS(64, to_int64(x))
STORE(store_uint32, double, uint32_t, to_int64(x))
STORE(store_uint64, double, uint64_t, to_uint64(x))
STORE(store_bool, double, uint8_t, x != 0)
LOAD(round_int64, int64_t, double, (float)x)
LOAD(round_uint64, uint64_t, double, (float)x)
LOAD(load_float64, double, double, x)
LOAD(load_float32, float, double, x)
LOAD(load_float16, uint16_t, double, from_half(x))
LOAD(load_bfloat16, uint16_t, double, td_float_of((uint32_t)x << 16))
STORE(store_float64, double, double, x)
STORE(store_float32, double, float, x)
// TensorFlow also rounds twice for these dtypes, through float32.
STORE(store_float16, double, uint16_t, to_half((float)x))
STORE(store_bfloat16, double, uint16_t, to_bfloat16((float)x))
LOAD(widen_float16, uint16_t, float, from_half(x))
LOAD(widen_bfloat16, uint16_t, float, td_float_of((uint32_t)x << 16))
STORE(narrow_float16, float, uint16_t, to_half(x))
STORE(narrow_bfloat16, float, uint16_t, to_bfloat16(x))

static const td_converter converters[TD_DTYPE_END] = {
    [TD_BOOL] = {load_uint8, .store_reals = store_bool},
    [TD_INT8] = {load_int8, store_int8, extend_int8, .store_bits = wrap_8},
    [TD_INT16] = {load_int16, store_int16, extend_int16, .store_bits = wrap_16},
    [TD_INT32] = {load_int32, store_int32, extend_int32, .store_bits = wrap_32},
    [TD_INT64] = {load_int64, store_int64, extend_int64, wrap_64, .load_singles = round_int64},
    [TD_UINT8] = {load_uint8, store_int8, extend_uint8, .store_bits = wrap_8},
    [TD_UINT16] = {load_uint16, store_int16, extend_uint16, .store_bits = wrap_16},
    [TD_UINT32] = {load_uint32, store_uint32, extend_uint32, .store_bits = wrap_32},
    [TD_UINT64] = {load_uint64, store_uint64, extend_uint64, wrap_64, .load_singles = round_uint64},
    [TD_FLOAT16] = {load_float16, store_float16, .widen = widen_float16, .narrow = narrow_float16},
    [TD_BFLOAT16] = {load_bfloat16, store_bfloat16, .widen = widen_bfloat16,
                     .narrow = narrow_bfloat16},
    [TD_FLOAT32] = {load_float32, .store_reals = store_float32},
    [TD_FLOAT64] = {load_float64, .store_reals = store_float64},
};

const td_converter *td_converter_of(td_dtype dtype) {
  bool exists = (unsigned)dtype < TD_DTYPE_END && converters[dtype].load_reals;
  return exists ? &converters[dtype] : NULL;
}
