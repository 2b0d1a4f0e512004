// The pool's lower half: whole mappings, the budget that counts them, and the warm ones that wait
// to be used again. Thread-safe.
#ifndef TD_BASE_PAGES_H
#define TD_BASE_PAGES_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/bytes.h"
#include "base/size_class.h"
#include "tensord/status.h"

// A mapping of exactly this size is also aligned to it.
enum { TD_SLAB_SIZE = 64 << 10 };

typedef struct td_pages {
  pthread_mutex_t lock;
  size_t page_size;
  size_t limit;
  atomic_size_t slack; // See td_pool_set_slack.
  size_t used;         // Bytes handed out.
  size_t warm;         // Bytes in `bins`.
  uint64_t epoch;
  struct td_warm_block *bins[TD_SIZE_CLASSES]; // Each with its newest first.
  td_bytes cold[TD_SIZE_CLASSES]; // Arrays of the addresses of small mappings that have no pages.
} td_pages;

void td_pages_init(td_pages *pages, size_t limit);
void td_pages_fini(td_pages *pages);

// Returns a mapping, or NULL if it would pass the limit by more than `overdraft`.
void *td_pages_take(td_pages *pages, size_t size, size_t overdraft, td_error *error);
void td_pages_give(td_pages *pages, void *memory, size_t size);

size_t td_pages_used(td_pages *pages);

// See td_pool_trim.
void td_pages_trim(td_pages *pages, unsigned age);

#endif
