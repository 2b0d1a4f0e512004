// The part of the pool that only the daemon needs.
#ifndef TD_BASE_MEMORY_POOL_H
#define TD_BASE_MEMORY_POOL_H

#include <stdbool.h>

#include "tensord/memory.h"

enum { TD_POOL_OVERDRAFT = 32 << 20 };

// Returns an allocator that may pass the pool's limit by TD_POOL_OVERDRAFT. Connections, small
// requests and replies use it, so that a full daemon can still be read from and emptied.
td_allocator *td_pool_overdraft_allocator(td_pool *pool);

// Returns whether half of the overdraft is in use. The other half is reserved for peers that hold
// little memory and read their replies.
bool td_pool_is_short(td_pool *pool);

// Frees some memory that only a cache holds, and returns false if there is none. It is called on
// any thread, with whatever locks the allocation's caller holds.
typedef bool td_reclaimer(void *context);

// The reclaimer, which may be NULL, is then asked before any allocation is refused. No other thread
// may use the pool during this call.
void td_pool_set_reclaimer(td_pool *pool, td_reclaimer *reclaim, void *context);

// Frees what it must for `size` more bytes to fit, and returns whether they then do. It may block.
typedef bool td_evictor(void *context, size_t size);

// As td_pool_set_reclaimer.
void td_pool_set_evictor(td_pool *pool, td_evictor *evict, void *context);

// Returns an allocator for the data of sends, which asks the evictor before it refuses. Its callers
// must hold no lock when they allocate.
td_allocator *td_pool_evicting_allocator(td_pool *pool);

// Returns whether `size` more bytes fit, after asking the evictor if they did not.
bool td_pool_make_room(td_pool *pool, size_t size);

// During a burst, a small block that this thread frees is kept for the thread's next allocation of
// that size, and neither step takes a lock. That suits pipelined sends, each of which frees what
// the next one needs. A thread must not block during a burst, and bursts do not nest.
void td_pool_begin_burst(td_pool *pool);
void td_pool_end_burst(void);

// Lets every allocation pass the limit by `slack` more bytes, until the function is called again
// with 0.
void td_pool_set_slack(td_pool *pool, size_t slack);

size_t td_pool_limit(const td_pool *pool);

bool td_is_pool_allocator(const td_allocator *allocator);

// Frees a block of at least TD_HUGE_PAGE_SIZE from a pool's allocator. Its pages are left to the
// kernel, which may still be reading them, and are never written again.
void td_pool_discard(td_allocator *allocator, void *memory, size_t size);

// Counts memory that the kernel holds for this process as used, even past the limit. The call
// changes the caller's own share of that memory from `before` to `after`.
void td_pool_count_held(td_pool *pool, size_t before, size_t after);
size_t td_pool_held(const td_pool *pool);

// Returns the size of the last refused allocation that would have fitted in an empty pool, or 0 if
// there has been none since the last call.
size_t td_pool_take_refused(td_pool *pool);

// What a block of this size takes of the limit, if the slabs are full.
size_t td_pool_footprint(size_t size);

// Compaction. The pool cannot move a block by itself, since it knows nothing of the pointers to it.
// It chooses the slabs to be emptied, and each block's owner then offers the block to td_pool_move.

// Returns how many bytes would come free if all the small blocks were packed.
size_t td_pool_scattered(td_pool *pool);

void td_pool_begin_compaction(td_pool *pool);

// Returns how many of the scattered bytes are those of slabs that the last compaction chose and has
// not emptied. The rest were scattered after it began, so another compaction may well free them.
size_t td_pool_stuck(td_pool *pool);

// Returns whether the block lies in a slab that is to be emptied. Any allocator will do.
bool td_pool_wants_moved(td_allocator *allocator, const void *memory, size_t size);

// Returns the block's new address, or else its old one. It never takes more of the limit. No other
// thread may be using the block.
void *td_pool_move(td_allocator *allocator, void *memory, size_t size);

#endif
