#include "tensor/scalar.h"

#include <math.h>
#include <string.h>

static uint64_t load_bits(const void *scalar, size_t size) {
  uint64_t bits = 0;
  memcpy(&bits, scalar, size);
  return bits;
}

uint64_t td_scalar_integer(const td_dtype_info *info, const void *scalar) {
  unsigned width = info->integer_bits ? info->integer_bits : 8U * info->size;
  uint64_t value = load_bits(scalar, info->size) & UINT64_MAX >> (64 - width);
  uint64_t sign = info->kind == TD_KIND_SIGNED ? UINT64_C(1) << (width - 1) : 0;
  return (value ^ sign) - sign;
}

static double narrow_float(const td_dtype_info *info, uint32_t bits) {
  uint32_t sign = 1U << (8 * info->size - 1);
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
  return bits & sign ? -value : value;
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
  return narrow_float(info, (uint32_t)load_bits(scalar, info->size));
}
