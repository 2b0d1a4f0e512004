#include "tensor/scalar.h"

#include <math.h>
#include <string.h>

static uint64_t load_bits(const void *scalar, size_t size) {
  uint64_t bits = 0;
  memcpy(&bits, scalar, size);
  return bits;
}

static unsigned width_of(const td_dtype_info *info) {
  return info->bits ? info->bits : 8U * (unsigned)td_scalar_size(info);
}

uint64_t td_scalar_integer(const td_dtype_info *info, const void *scalar) {
  unsigned width = width_of(info);
  uint64_t value = load_bits(scalar, info->size) & UINT64_MAX >> (64 - width);
  uint64_t sign = info->kind == TD_KIND_SIGNED ? UINT64_C(1) << (width - 1) : 0;
  return (value ^ sign) - sign;
}

static double narrow_float(const td_dtype_info *info, uint32_t bits) {
  if (info->format.specials == TD_SPECIALS_FNU)
    return bits == UINT8_MAX ? NAN : ldexp(1, (int)bits - info->format.bias);
  uint32_t sign = 1U << (width_of(info) - 1);
  uint32_t magnitude = bits & (sign - 1);
  uint32_t one = 1U << info->format.mantissa_bits;
  uint32_t infinity = sign - one;
  td_specials specials = info->format.specials;
  if ((specials == TD_SPECIALS_IEEE && magnitude > infinity) ||
      (specials == TD_SPECIALS_FN && magnitude == sign - 1) ||
      (specials == TD_SPECIALS_FNUZ && bits == sign))
    return NAN;

  bool is_subnormal = magnitude < one;
  int exponent = (is_subnormal ? 1 : (int)(magnitude / one)) - info->format.bias;
  double value = specials == TD_SPECIALS_IEEE && magnitude == infinity
                     ? INFINITY
                     : ldexp(is_subnormal ? magnitude : one + magnitude % one,
                             exponent - info->format.mantissa_bits);
  return bits >= sign ? -value : value; // As in ml_dtypes, a byte's spare bits count as the sign.
}

double td_scalar_real(const td_dtype_info *info, const void *scalar) {
  if (info->kind == TD_KIND_SIGNED) return (double)(int64_t)td_scalar_integer(info, scalar);
  if (info->kind == TD_KIND_UNSIGNED || info->kind == TD_KIND_BOOL)
    return (double)td_scalar_integer(info, scalar);
  if (td_scalar_size(info) == sizeof(float)) {
    float value;
    memcpy(&value, scalar, sizeof value);
    return value;
  }
  if (td_scalar_size(info) == sizeof(double)) {
    double value;
    memcpy(&value, scalar, sizeof value);
    return value;
  }
  return narrow_float(info, (uint32_t)load_bits(scalar, td_scalar_size(info)));
}
