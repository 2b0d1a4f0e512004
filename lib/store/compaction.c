#include "store/compaction.h"

#include <search.h>
#include <stdio.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "device/placement.h"
#include "store/claim.h"
#include "tensor/tensor.h"

enum {
  TENSORS_PER_HOLD = 512, // Of the store's lock.
  MICROSECONDS_PER_PAUSE = 2000,
  FAIR_PART = 64,
  REST_PER_WORK = 20,
  LARGE_PART = 8,
  LEAST_UNASKED_GAIN = 1 << 20,
};

struct pass {
  td_store *store;
  void *exchanges;    // A tsearch tree.
  size_t visited;     // The tensors and bundles visited in this hold of the lock.
  uint64_t paused_at; // On td_steady_now's clock.
};

// A shared tensor, and the copy that all its holders get in its place. Both are retained.
struct exchange {
  td_tensor *original;
  td_tensor *copy;
};

static td_pool *pool_of(const td_store *store) {
  return store->devices.context.options.pool;
}

static int compare_exchanges(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const struct exchange *)left)->original;
  uintptr_t b = (uintptr_t)((const struct exchange *)right)->original;
  return (a > b) - (a < b);
}

static void free_exchange(void *exchange) {
  struct exchange *self = exchange;
  td_tensor_release(self->original);
  td_tensor_release(self->copy);
  td_deallocate(NULL, self, sizeof *self);
}

// Returns NULL if the tensor is to stay.
static struct exchange *find_exchange(struct pass *self, td_tensor *shared) {
  struct exchange **found =
      tfind(&(struct exchange){.original = shared}, &self->exchanges, compare_exchanges);
  if (found) return *found;
  td_tensor *copy = td_tensor_copy_out(shared, td_pool_allocator(pool_of(self->store)));
  struct exchange *made = copy ? td_allocate(NULL, sizeof *made, NULL) : NULL;
  if (!made) {
    td_tensor_release(copy);
    return NULL;
  }
  *made = (struct exchange){td_tensor_retain(shared), copy};
  if (tsearch(made, &self->exchanges, compare_exchanges)) return made;
  free_exchange(made);
  return NULL;
}

static td_tensor *move_tensor(struct pass *self, td_tensor *tensor) {
  if (!td_tensor_is_shared(tensor)) return td_tensor_move(tensor);
  const struct exchange *exchange = find_exchange(self, tensor);
  if (!exchange) return tensor;
  td_tensor_release(tensor);
  return td_tensor_retain(exchange->copy);
}

static void move_bundle(struct pass *self, td_bundle **place) {
  td_store *store = self->store;
  td_bundle *bundle = *place;
  self->visited += 1 + bundle->count;
  if (bundle->references > 1) return;
  for (size_t i = 0; i < bundle->count; i++)
    bundle->slots[i].tensor = move_tensor(self, bundle->slots[i].tensor);
  td_placement_move(bundle);
  struct td_deadline *deadline =
      td_bundle_is_item(bundle) ? NULL : td_expiry_detach(&store->expiry, bundle);
  td_use *use = bundle->is_evictable ? td_eviction_detach(&store->room.eviction, bundle) : NULL;
  *place = td_bundle_move(bundle);
  td_expiry_attach(&store->expiry, deadline, *place);
  if (use) td_eviction_attach(&store->room.eviction, use, *place);
}

// A change that has claimed a name has pointers to its entry and its versions.
static td_entry *move_entry(struct pass *self, td_entry *entry) {
  td_store *store = self->store;
  if (td_is_claimed(store, td_bundle_name(entry->current))) return entry;
  td_allocator *allocator = entry->current->allocator;
  move_bundle(self, &entry->current);
  for (size_t i = 0; i < td_entry_older_count(entry); i++)
    move_bundle(self, &entry->history->bundles[i]);
  if (entry->history)
    entry->history =
        td_pool_move(allocator, entry->history,
                     sizeof(td_history) + entry->history->capacity * sizeof(td_bundle *));
  if (!td_pool_wants_moved(store->index.allocator, entry, sizeof *entry)) return entry;
  entry = td_index_move(&store->index, entry);
  td_feed_relink(&store->feed, &entry->change);
  return entry;
}

// Moves some of the entries after a name, and gives the last name. Returns false at the end.
static bool move_some(struct pass *self, char after[TD_MAX_NAME_SIZE + 1]) {
  pthread_mutex_lock(&self->store->lock);
  self->visited = 0;
  td_entry *entry = td_index_seek(&self->store->index, "", after);
  for (; entry; entry = td_index_next(entry)) {
    entry = move_entry(self, entry);
    if (++self->visited >= TENSORS_PER_HOLD) break;
  }
  if (entry) snprintf(after, TD_MAX_NAME_SIZE + 1, "%s", td_bundle_name(entry->current));
  pthread_mutex_unlock(&self->store->lock);
  return entry;
}

static bool move_item(void *pass, td_bundle **item) {
  struct pass *self = pass;
  move_bundle(self, item);
  return self->visited < TENSORS_PER_HOLD;
}

// As move_some, for the queues' items.
static bool move_some_items(struct pass *self, td_item_cursor *cursor) {
  pthread_mutex_lock(&self->store->lock);
  self->visited = 0;
  bool has_more = td_queues_visit_items(self->store, "", cursor, move_item, self);
  pthread_mutex_unlock(&self->store->lock);
  return has_more;
}

// A mutex is not fair, so a pass that took the lock again at once would keep its waiters out.
static void let_others_in(struct pass *self) {
  if (td_steady_now() - self->paused_at < MICROSECONDS_PER_PAUSE) return;
  usleep(1);
  self->paused_at = td_steady_now();
}

void td_compact(td_store *store) {
  TD_ASSERT(td_is_locked(&store->room.memory.lock));
  uint64_t start = td_steady_now();
  td_pool_begin_compaction(pool_of(store));
  struct pass pass = {.store = store, .paused_at = start};
  for (char after[TD_MAX_NAME_SIZE + 1] = ""; move_some(&pass, after);)
    let_others_in(&pass);
  for (td_item_cursor cursor = {0}; move_some_items(&pass, &cursor);)
    let_others_in(&pass);
  tdestroy(pass.exchanges, free_exchange);
  uint64_t end = td_steady_now();
  store->room.compaction.stuck = td_pool_stuck(pool_of(store));
  store->room.compaction.rests_until = end + REST_PER_WORK * (end - start + 1);
}

size_t td_compaction_gain(td_store *store) {
  size_t scattered = td_pool_scattered(pool_of(store));
  if (store->room.compaction.stuck > scattered) store->room.compaction.stuck = scattered;
  return scattered - td_min(scattered, store->room.compaction.stuck);
}

static bool is_rested(const td_store *store) {
  return td_steady_now() >= store->room.compaction.rests_until;
}

bool td_compaction_is_due(td_store *store) {
  td_pool *pool = pool_of(store);
  return is_rested(store) ? td_pool_scattered(pool) > 0
                          : td_compaction_gain(store) > td_pool_used(pool) / FAIR_PART;
}

void td_compaction_maintain(td_store *store) {
  size_t least = td_max(td_pool_used(pool_of(store)) / LARGE_PART, LEAST_UNASKED_GAIN);
  if (td_compaction_gain(store) < least || !is_rested(store)) return;
  pthread_mutex_lock(&store->room.memory.lock);
  td_compact(store);
  pthread_mutex_unlock(&store->room.memory.lock);
}
