// XXH3, 64 bits. Stored files hold these values, so the function can never change.
#ifndef TD_BASE_HASH_H
#define TD_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

uint64_t td_hash(const void *data, size_t size, uint64_t seed);

#endif
