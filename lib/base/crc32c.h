// CRC-32C (Castagnoli), which TensorFlow's files use.
#ifndef TD_BASE_CRC32C_H
#define TD_BASE_CRC32C_H

#include <stddef.h>
#include <stdint.h>

// Goes on from `crc`, which is 0 at the start.
uint32_t td_crc32c(uint32_t crc, const void *data, size_t size);

// The same, for a processor that has no instruction for it.
uint32_t td_crc32c_slowly(uint32_t crc, const void *data, size_t size);

// The form in which those files store one.
static inline uint32_t td_crc32c_mask(uint32_t crc) {
  return (crc >> 15 | crc << 17) + 0xa282ead8;
}

#endif
