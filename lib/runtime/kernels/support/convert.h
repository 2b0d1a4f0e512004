// Converts numbers between dtypes. Every conversion goes through a 64-bit integer or a double, so a
// dtype needs only a few loops of its own, and not one for every other dtype.
#ifndef TD_RUNTIME_KERNELS_SUPPORT_CONVERT_H
#define TD_RUNTIME_KERNELS_SUPPORT_CONVERT_H

#include "tensord/view.h"

enum { TD_CONVERT_BATCH = 512 }; // A good number of elements to convert at a time.

// Room for one number of any dtype that has a converter.
typedef union td_number {
  uint16_t bits16;
  uint32_t bits32;
  uint64_t bits64;
  float single;
  double real;
} td_number;

typedef struct td_converter {
  void (*load_reals)(const void *from, double *to, size_t count);
  // As on x86, a real that is NaN or out of range becomes the least int32, or the least int64 for a
  // dtype whose range goes beyond int32. An integer dtype keeps the low bits of that value.
  void (*store_reals)(const double *from, void *to, size_t count);
  // Set only for integers. Loading extends the sign of a signed integer, and storing wraps.
  void (*load_bits)(const void *from, uint64_t *to, size_t count);
  void (*store_bits)(const uint64_t *from, void *to, size_t count);
  // Set only for dtypes that a double cannot hold exactly. Rounds straight to float32, because
  // rounding twice may give another result.
  void (*load_singles)(const void *from, double *to, size_t count);
  // Set only for float16 and bfloat16: the direct way to and from float32.
  void (*widen)(const void *from, float *to, size_t count);
  void (*narrow)(const float *from, void *to, size_t count);
} td_converter;

// Returns NULL unless the dtype is bool, an integer of 8 bits or more, or a float of 16 bits or
// more.
const td_converter *td_converter_of(td_dtype dtype);

#endif
