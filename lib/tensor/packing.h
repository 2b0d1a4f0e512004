// Floats of fewer than 8 bits, packed with no gaps. As in DLPack, the first has the lowest bits of
// the first byte. Both functions take `count` values of `bits` bits, which must fill whole bytes.
#ifndef TD_TENSOR_PACKING_H
#define TD_TENSOR_PACKING_H

#include <stddef.h>
#include <stdint.h>

// `out_packed` may be `values` itself.
void td_pack_bits(unsigned bits, const uint8_t *values, size_t count, uint8_t *out_packed);
void td_unpack_bits(unsigned bits, const uint8_t *packed, size_t count, uint8_t *out_values);

#endif
