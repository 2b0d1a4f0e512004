// Calling a td_allocator, or the C heap for NULL.
#ifndef TD_BASE_ALLOCATOR_H
#define TD_BASE_ALLOCATOR_H

#include <stdint.h>

#include "tensord/memory.h"

// What tensor data is aligned to.
enum { TD_ALIGNMENT = 64 };

enum { TD_HUGE_PAGE_SIZE = 2 << 20 };

// Both return NULL, with the cause in `error`, only on failure; its code is TD_RESOURCE_EXHAUSTED.
void *td_allocate(td_allocator *allocator, uint64_t size, td_error *error);
void *td_allocate_zeroed(td_allocator *allocator, uint64_t size, td_error *error);

// Accepts NULL for `memory`.
void td_deallocate(td_allocator *allocator, void *memory, uint64_t size);

#endif
