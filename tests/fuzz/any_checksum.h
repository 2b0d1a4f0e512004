// Replaces the library's hash in the target that includes this. A checksum of 0 then stays right
// whatever the fuzzer changes.
#ifndef TD_TESTS_FUZZ_ANY_CHECKSUM_H
#define TD_TESTS_FUZZ_ANY_CHECKSUM_H

#include "base/hash.h"

uint64_t td_hash(const void *data, size_t size, uint64_t seed) {
  (void)data;
  (void)size;
  (void)seed;
  return 0;
}

#endif
