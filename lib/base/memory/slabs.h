// The pool's upper layer: small allocations, carved from slabs that each serve one size class.
// Thread-safe.
//
// malloc cannot replace the slabs. Its free memory stays resident between the blocks that are still
// in use, so a peer could grow the process far past a budget that counted only those blocks.
#ifndef TD_BASE_MEMORY_SLABS_H
#define TD_BASE_MEMORY_SLABS_H

#include <stdbool.h>
#include <sys/queue.h>

#include "base/memory/allocator.h"
#include "base/memory/pages.h"

enum { TD_SMALL_CLASSES = 56 };

typedef struct td_slabs {
  pthread_mutex_t lock;
  td_pages *pages;
  size_t overdraft;
  LIST_HEAD(td_slab_list, td_slab) open[TD_SMALL_CLASSES]; // The slabs that have room.
  size_t free_slots[TD_SMALL_CLASSES];                     // In those slabs.
} td_slabs;

void td_slabs_init(td_slabs *slabs, td_pages *pages, size_t overdraft);
void td_slabs_fini(td_slabs *slabs);

void *td_slabs_take(td_slabs *slabs, size_t size, td_error *error);
void td_slabs_give(td_slabs *slabs, void *memory, size_t size);

// See td_pool_begin_burst. td_slabs_take_kept returns NULL if the burst has no slot for the size.
// td_slabs_flush_burst returns the kept slots to their slabs, and tells whether there were any.
void td_slabs_begin_burst(td_slabs *slabs);
void *td_slabs_take_kept(td_slabs *slabs, size_t size);
bool td_slabs_flush_burst(void);
void td_slabs_end_burst(void);

// See td_pool_scattered, and the functions after it.
size_t td_slabs_scattered(td_slabs *slabs);
void td_slabs_begin_compaction(td_slabs *slabs);
size_t td_slabs_stuck(td_slabs *slabs);
bool td_slabs_is_draining(const void *memory);
void *td_slabs_move(td_slabs *slabs, void *memory, size_t size);

#endif
