// Allocates from a td_allocator. A NULL allocator stands for the C heap.
#ifndef TD_BASE_MEMORY_ALLOCATOR_H
#define TD_BASE_MEMORY_ALLOCATOR_H

#include <stdint.h>

#include "tensord/memory.h"

// What tensor data is aligned to.
enum { TD_ALIGNMENT = 64 };

enum { TD_HUGE_PAGE_SIZE = 2 << 20 };

// In a pool, blocks up to this size share slabs.
enum { TD_LARGEST_SMALL_SIZE = 8 << 10 };

// Both functions return NULL only on failure, and put the cause in `error`. The code of that
// failure is TD_RESOURCE_EXHAUSTED.
void *td_allocate(td_allocator *allocator, uint64_t size, td_error *error);
void *td_allocate_zeroed(td_allocator *allocator, uint64_t size, td_error *error);

// Accepts NULL for `memory`.
void td_deallocate(td_allocator *allocator, void *memory, uint64_t size);

#endif
