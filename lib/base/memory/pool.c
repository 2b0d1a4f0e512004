#include "base/memory/pool.h"

#include <unistd.h>

#include "base/assert.h"
#include "base/hints.h"
#include "base/memory/allocator.h"
#include "base/memory/slabs.h"
#include "base/numbers.h"

// One of the pool's allocators.
struct account {
  td_allocator allocator;
  td_slabs *slabs;
  td_pool *pool;
};

struct td_pool {
  td_pages pages;
  td_slabs slabs;
  td_slabs overdraft_slabs; // Apart, or ordinary allocations would fill them.
  struct account ordinary;
  struct account evicting;
  struct account overdraft;
  td_reclaimer *reclaim;
  void *reclaim_context;
  td_evictor *evict;
  void *evict_context;
};

static void *take(td_slabs *slabs, size_t size, td_error *error) {
  if (size <= TD_LARGEST_SMALL_SIZE) return td_slabs_take(slabs, size, error);
  return td_pages_take(slabs->pages, size, slabs->overdraft, error);
}

// A slot that the burst has kept may be all that keeps a slab in use.
static bool free_something(td_pool *pool, size_t size) {
  if (td_slabs_flush_burst()) return true;
  return size <= pool->pages.limit && pool->reclaim && pool->reclaim(pool->reclaim_context);
}

// Other threads may take the room that an eviction has made, so it gets several attempts.
TD_COLD static void *free_and_take(struct account *account, size_t size, td_error *error) {
  enum { MOST_EVICTIONS = 64 };
  td_pool *pool = account->pool;
  unsigned evictions = account == &pool->evicting ? MOST_EVICTIONS : 0;
  while (free_something(pool, size) ||
         (evictions-- > 0 && td_pool_make_room(pool, td_add(size, TD_SLAB_SIZE)))) {
    void *memory = take(account->slabs, size, error);
    if (memory) return memory;
  }
  if (size <= pool->pages.limit) pool->pages.refused = size;
  return NULL;
}

TD_NOINLINE static void *take_or_free(struct account *account, size_t size, td_error *error) {
  void *memory = take(account->slabs, size, error);
  return memory ? memory : free_and_take(account, size, error);
}

static void *allocate(td_allocator *allocator, size_t size, td_error *error) {
  struct account *account = (struct account *)allocator;
  void *kept = size <= TD_LARGEST_SMALL_SIZE ? td_slabs_take_kept(account->slabs, size) : NULL;
  return kept ? kept : take_or_free(account, size, error);
}

static void deallocate(td_allocator *allocator, void *memory, size_t size) {
  td_slabs *slabs = ((struct account *)allocator)->slabs;
  if (size <= TD_LARGEST_SMALL_SIZE)
    td_slabs_give(slabs, memory, size);
  else
    td_pages_give(slabs->pages, memory, size);
}

td_code td_pool_create(size_t limit, td_pool **out_pool, td_error *error) {
  td_pool *pool = td_allocate_zeroed(NULL, sizeof *pool, error);
  if (!pool) return TD_RESOURCE_EXHAUSTED;
  td_pages_init(&pool->pages, limit);
  td_slabs_init(&pool->slabs, &pool->pages, 0);
  td_slabs_init(&pool->overdraft_slabs, &pool->pages, TD_POOL_OVERDRAFT);
  pool->ordinary = pool->evicting = (struct account){{allocate, deallocate}, &pool->slabs, pool};
  pool->overdraft = (struct account){{allocate, deallocate}, &pool->overdraft_slabs, pool};
  *out_pool = pool;
  return TD_OK;
}

void td_pool_destroy(td_pool *pool) {
  if (!pool) return;
  td_slabs_fini(&pool->slabs);
  td_slabs_fini(&pool->overdraft_slabs);
  td_pages_fini(&pool->pages);
  td_deallocate(NULL, pool, sizeof *pool);
}

td_allocator *td_pool_allocator(td_pool *pool) {
  return &pool->ordinary.allocator;
}

td_allocator *td_pool_overdraft_allocator(td_pool *pool) {
  return &pool->overdraft.allocator;
}

void td_pool_set_reclaimer(td_pool *pool, td_reclaimer *reclaim, void *context) {
  pool->reclaim = reclaim;
  pool->reclaim_context = context;
}

void td_pool_set_evictor(td_pool *pool, td_evictor *evict, void *context) {
  pool->evict = evict;
  pool->evict_context = context;
}

td_allocator *td_pool_evicting_allocator(td_pool *pool) {
  return &pool->evicting.allocator;
}

bool td_pool_make_room(td_pool *pool, size_t size) {
  return td_add(pool->pages.used, size) <= pool->pages.limit ||
         (pool->evict && pool->evict(pool->evict_context, size));
}

void td_pool_begin_burst(td_pool *pool) {
  td_slabs_begin_burst(&pool->slabs);
}

void td_pool_end_burst(void) {
  td_slabs_end_burst();
}

bool td_pool_is_short(td_pool *pool) {
  return td_pool_used(pool) > td_add(td_pool_limit(pool), TD_POOL_OVERDRAFT / 2);
}

void td_pool_set_slack(td_pool *pool, size_t slack) {
  pool->pages.slack = slack;
}

size_t td_pool_limit(const td_pool *pool) {
  return pool->pages.limit;
}

size_t td_pool_used(td_pool *pool) {
  return pool->pages.used;
}

bool td_is_pool_allocator(const td_allocator *allocator) {
  return allocator && allocator->allocate == allocate;
}

void td_pool_discard(td_allocator *allocator, void *memory, size_t size) {
  TD_ASSERT(td_is_pool_allocator(allocator));
  TD_ASSERT(size >= TD_HUGE_PAGE_SIZE);
  td_pages_discard(((struct account *)allocator)->slabs->pages, memory, size);
}

void td_pool_count_held(td_pool *pool, size_t before, size_t after) {
  td_pages_count_held(&pool->pages, before, after);
}

size_t td_pool_held(const td_pool *pool) {
  return pool->pages.held;
}

size_t td_pool_take_refused(td_pool *pool) {
  return atomic_exchange(&pool->pages.refused, 0);
}

void td_pool_trim(td_pool *pool, unsigned age) {
  td_pages_trim(&pool->pages, age);
}

size_t td_pool_footprint(size_t size) {
  if (size > TD_LARGEST_SMALL_SIZE) return td_round_up(size, (size_t)getpagesize());
  return size ? td_class_size(td_size_class(size)) : 0;
}

size_t td_pool_scattered(td_pool *pool) {
  return td_slabs_scattered(&pool->slabs);
}

void td_pool_begin_compaction(td_pool *pool) {
  td_slabs_begin_compaction(&pool->slabs);
}

size_t td_pool_stuck(td_pool *pool) {
  return td_slabs_stuck(&pool->slabs);
}

bool td_pool_wants_moved(td_allocator *allocator, const void *memory, size_t size) {
  return memory && size <= TD_LARGEST_SMALL_SIZE && td_is_pool_allocator(allocator) &&
         td_slabs_is_draining(memory);
}

void *td_pool_move(td_allocator *allocator, void *memory, size_t size) {
  if (!td_pool_wants_moved(allocator, memory, size)) return memory;
  return td_slabs_move(((struct account *)allocator)->slabs, memory, td_max(size, 1));
}
