// Converting numbers between dtypes. Each goes by way of 64 bits or a double, so that a dtype needs
// a few loops of its own rather than one for every other dtype.
#ifndef TD_KERNELS_CONVERT_H
#define TD_KERNELS_CONVERT_H

#include "tensord/view.h"

enum { TD_CONVERT_BATCH = 512 }; // A good count to convert at a time.

// Room for one number of any of these dtypes.
typedef union td_number {
  uint16_t bits16;
  uint32_t bits32;
  uint64_t bits64;
  float single;
  double real;
} td_number;

typedef struct td_converter {
  void (*load_reals)(const void *from, double *to, size_t count);
  // As on x86, a real that is NaN or out of range becomes the least int32, or for a dtype whose
  // range is beyond that the least int64, of which an integer keeps the low bits.
  void (*store_reals)(const double *from, void *to, size_t count);
  // Only for integers. A signed one is extended, and storing wraps.
  void (*load_bits)(const void *from, uint64_t *to, size_t count);
  void (*store_bits)(const uint64_t *from, void *to, size_t count);
  // Only where a double is not exact: rounds straight to float32, since twice may differ from once.
  void (*load_singles)(const void *from, double *to, size_t count);
} td_converter;

// Returns NULL unless it is bool, an integer of 8 bits or more, or a float of 16 bits or more.
const td_converter *td_converter_of(td_dtype dtype);

#endif
