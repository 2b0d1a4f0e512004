#include "tensor/packing.h"

#include "base/assert.h"

void td_pack_bits(unsigned bits, const uint8_t *values, size_t count, uint8_t *out_packed) {
  TD_ASSERT(count * bits % 8 == 0);
  unsigned sign = 1U << (bits - 1);
  unsigned pending = 0;
  unsigned pending_bits = 0;
  for (size_t i = 0; i < count; i++) {
    // As in ml_dtypes, a byte's spare bits count as the sign.
    pending |= ((values[i] & (sign - 1)) | (values[i] >= sign ? sign : 0)) << pending_bits;
    pending_bits += bits;
    if (pending_bits < 8) continue;
    *out_packed++ = (uint8_t)pending;
    pending >>= 8;
    pending_bits -= 8;
  }
}

void td_unpack_bits(unsigned bits, const uint8_t *packed, size_t count, uint8_t *out_values) {
  TD_ASSERT(count * bits % 8 == 0);
  unsigned pending = 0;
  unsigned pending_bits = 0;
  for (size_t i = 0; i < count; i++) {
    if (pending_bits < bits) {
      pending |= (unsigned)*packed++ << pending_bits;
      pending_bits += 8;
    }
    out_values[i] = (uint8_t)(pending & ((1U << bits) - 1));
    pending >>= bits;
    pending_bits -= bits;
  }
}
