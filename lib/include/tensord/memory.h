// Where the core library gets its memory.
#ifndef TENSORD_MEMORY_H
#define TENSORD_MEMORY_H

#include <stddef.h>

#include "tensord/status.h"

#ifdef __cplusplus
extern "C" {
#endif

// Wherever a function takes an allocator, NULL stands for the C heap. An allocator must outlive
// all that it gave, and must be safe to call from every thread that holds such an object.
typedef struct td_allocator td_allocator;
struct td_allocator {
  // Returns `size` bytes (never 0), aligned to 64 if `size` is a multiple of 64 and else to 16.
  // On failure returns NULL and, unless `error` is NULL, says why.
  void *(*allocate)(td_allocator *self, size_t size, td_error *error);
  // Takes back `memory`, which was allocated with this same `size`.
  void (*deallocate)(td_allocator *self, void *memory, size_t size);
};

// A pool is an allocator with a budget. It keeps freed memory warm for the next request, which
// saves the page faults, and gives that memory up before it refuses anything. The budget counts the
// pages that it holds, so fragmentation cannot take it past its limit. Any thread may use it.
typedef struct td_pool td_pool;

// Creates a pool that holds at most `limit` bytes. The caller destroys it.
TD_API TD_MUST_USE td_code td_pool_create(size_t limit, td_pool **out_pool, td_error *error);

// Everything that came from the pool must have been given back. Accepts NULL.
TD_API void td_pool_destroy(td_pool *pool);

// The result belongs to the pool.
TD_API td_allocator *td_pool_allocator(td_pool *pool);

// Returns the bytes that count against the limit and could not be given up.
TD_API size_t td_pool_used(td_pool *pool);

// Returns to the system the memory that has lain unused since before the last `age` calls of this
// function; with 0, all unused memory. Call it at a steady pace.
TD_API void td_pool_trim(td_pool *pool, unsigned age);

#ifdef __cplusplus
}
#endif

#endif
