#include "store/deltas/cache.h"

#include <stdio.h>

#include "base/assert.h"
#include "base/limits.h"
#include "base/machine.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "store/deltas/chain.h"
#include "store/internal.h"

enum {
  MOST_CODERS = 8, // More threads would only wait for memory.
  IDLE_MICROSECONDS = 10000000,
  // A shortage waits this long for a busy chain to end its batch. The wait must be bounded, because
  // the batch may need a lock that the waiter holds.
  PATIENCE_NANOSECONDS = 500000000,
  LEAST_ROOM_TO_CHOOSE = 64 << 10,
};

static int compare(const td_chain *a, const td_chain *b) {
  return strcmp(a->name, b->name);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_chains, td_chain, node, compare, __attribute__((unused)) static)

static td_chain *find(td_deltas *self, const char *name) {
  TD_ASSERT(td_is_locked(&self->lock));
  td_chain key;
  key.name = name;
  return RB_FIND(td_chains, &self->chains, &key);
}

// A busy chain is freed by the thread that has it.
static void drop(td_deltas *self, td_chain *chain) {
  TD_ASSERT(td_is_locked(&self->lock));
  RB_REMOVE(td_chains, &self->chains, chain);
  self->leaving += chain->is_busy;
  self->count--;
  chain->is_dropped = true;
  if (!chain->is_busy) td_chain_destroy(self, chain);
}

static void drop_all(td_deltas *self) {
  while (!RB_EMPTY(&self->chains))
    drop(self, RB_ROOT(&self->chains));
}

void td_deltas_init(td_deltas *deltas, td_allocator *allocator) {
  *deltas = (td_deltas){.allocator = allocator,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .chain_is_idle = PTHREAD_COND_INITIALIZER};
  td_task_queue_init(&deltas->coders, "coder", td_min(td_machine_cores(), MOST_CODERS));
}

void td_deltas_fini(td_deltas *deltas) {
  td_task_queue_fini(&deltas->coders);
  pthread_mutex_lock(&deltas->lock);
  drop_all(deltas);
  pthread_mutex_unlock(&deltas->lock);
}

// Makes the name's chain busy, once no other thread has it. Returns NULL if the name has none.
static td_chain *acquire(td_deltas *self, const char *name) {
  pthread_mutex_lock(&self->lock);
  td_chain *chain;
  while ((chain = find(self, name)) && chain->is_busy)
    pthread_cond_wait(&self->chain_is_idle, &self->lock);
  if (chain) td_is_caching = chain->is_busy = true;
  pthread_mutex_unlock(&self->lock);
  return chain;
}

static void release(td_deltas *self, td_chain *chain) {
  pthread_mutex_lock(&self->lock);
  td_is_caching = chain->is_busy = false;
  self->leaving -= chain->is_dropped;
  if (chain->is_dropped) td_chain_destroy(self, chain);
  pthread_cond_broadcast(&self->chain_is_idle);
  pthread_mutex_unlock(&self->lock);
}

// For readers

// A new chain starts from an older version that the name keeps, if the reader may hold that one.
static td_bundle *choose_start(td_store *store, td_bundle *bundle, bool has_base,
                               uint64_t base_version) {
  pthread_mutex_lock(&store->lock);
  const td_entry *entry = has_base ? td_store_find_entry(store, td_bundle_name(bundle)) : NULL;
  td_bundle *kept = !entry         ? NULL
                    : base_version ? td_entry_find(entry, base_version)
                                   : td_entry_at(entry, 1);
  bool is_usable = kept && kept->version < bundle->version && !td_bundle_has_expired(kept);
  td_bundle *start = td_bundle_retain(is_usable ? kept : bundle);
  pthread_mutex_unlock(&store->lock);
  return start;
}

// The store's lock keeps a removal from coming between the check and the insertion.
static void add_chain(td_store *store, td_bundle *start) {
  td_deltas *self = &store->deltas;
  td_chain *chain = td_chain_create(self, start);
  if (!chain) return;
  pthread_mutex_lock(&store->lock);
  const td_entry *entry = td_store_find_entry(store, chain->name);
  pthread_mutex_lock(&self->lock);
  bool is_added = entry && td_entry_find(entry, start->version) == start &&
                  !RB_INSERT(td_chains, &self->chains, chain);
  self->count += is_added;
  pthread_mutex_unlock(&self->lock);
  pthread_mutex_unlock(&store->lock);
  if (!is_added) td_chain_destroy(self, chain);
}

// Returns the version that the name's chain has reached, or 0 if the name has no chain.
static uint64_t note_reader(td_deltas *self, const td_bundle *bundle, bool has_base) {
  pthread_mutex_lock(&self->lock);
  td_chain *chain = find(self, td_bundle_name(bundle));
  uint64_t reached = chain ? chain->latest->version : 0;
  if (chain) chain->read_version = td_max(chain->read_version, bundle->version);
  if (chain && has_base) chain->is_used = true;
  pthread_mutex_unlock(&self->lock);
  return reached;
}

td_code td_deltas_follow(td_store *store, td_bundle *bundle, bool has_base, uint64_t base_version,
                         bool may_block) {
  td_deltas *self = &store->deltas;
  uint64_t reached = note_reader(self, bundle, has_base);
  if (reached == 0) {
    add_chain(store, choose_start(store, bundle, has_base, base_version));
    reached = note_reader(self, bundle, has_base);
  }
  if (reached == 0 || reached >= bundle->version) return TD_OK;
  if (!may_block) return TD_WOULD_BLOCK;
  td_chain *chain = acquire(self, td_bundle_name(bundle));
  if (!chain) return TD_OK;
  if (chain->latest->version < bundle->version) td_chain_extend(store, chain, bundle);
  release(self, chain);
  return TD_OK;
}

bool td_deltas_reach(td_deltas *deltas, const td_bundle *bundle, uint64_t base_version) {
  bool has_base = base_version == bundle->version;
  bool has_version = has_base;
  pthread_mutex_lock(&deltas->lock);
  const td_chain *chain = find(deltas, td_bundle_name(bundle));
  for (size_t age = 0; chain && age < chain->count; age++) {
    has_version |= chain->diffs[age]->version == bundle->version;
    has_base |= has_version && chain->diffs[age]->base_version == base_version;
  }
  pthread_mutex_unlock(&deltas->lock);
  return has_base;
}

static void append_block(td_bytes *output, const td_patch_list *list) {
  td_delta_write_head(TD_DELTA_PATCHED, list->digest, output->data + output->size);
  output->size += TD_DELTA_HEAD_SIZE;
  for (size_t i = list->count; i-- > 0;) {
    const td_patch *patch = list->patches[i];
    if (patch->size > 0) memcpy(output->data + output->size, patch->bytes, patch->size);
    output->size += patch->size;
  }
}

// The patches may go whenever the lock is let go of, so they are traced again once `output` has
// grown.
static td_code copy_patches(td_deltas *self, const td_bundle *bundle, td_slice block,
                            td_held_block held, td_bytes *output) {
  for (;;) {
    td_patch_list list;
    pthread_mutex_lock(&self->lock);
    const td_chain *chain = find(self, td_bundle_name(bundle));
    td_code code = chain ? td_chain_trace(chain, bundle, block, held, &list) : TD_NOT_FOUND;
    bool fits = code == TD_OK && list.size <= output->capacity - output->size;
    if (fits) append_block(output, &list);
    pthread_mutex_unlock(&self->lock);
    if (code || fits) return code;
    if (td_bytes_reserve(output, list.size, NULL)) return TD_NOT_FOUND;
  }
}

td_code td_deltas_find(td_store *store, const td_bundle *bundle, td_slice block, td_held_block held,
                       bool may_block, td_bytes *output) {
  td_deltas *self = &store->deltas;
  td_code code = copy_patches(self, bundle, block, held, output);
  if (code != TD_WOULD_BLOCK || !may_block) return code;
  td_chain *chain = acquire(self, td_bundle_name(bundle));
  if (!chain) return TD_NOT_FOUND;
  if (chain->base && chain->latest == bundle)
    td_chain_make(store, chain,
                  td_diff_patch_number(chain->diffs[0], block.index, block.offset) + 1);
  release(self, chain);
  return copy_patches(self, bundle, block, held, output) ? TD_NOT_FOUND : TD_OK;
}

// For senders

static void swap_offer(td_deltas *self, const td_bundle *bundle, td_diff *diff) {
  pthread_mutex_lock(&self->lock);
  td_chain *chain = find(self, td_bundle_name(bundle));
  td_diff *unwanted = diff;
  if (chain && (diff || chain->offered_for == bundle)) {
    unwanted = chain->offer;
    chain->offer = diff;
    chain->offered_for = bundle;
  }
  pthread_mutex_unlock(&self->lock);
  if (unwanted) td_diff_destroy(unwanted);
}

void td_deltas_offer(td_store *store, td_bundle *base, const td_bundle *bundle) {
  (void)!td_deltas_follow(store, base, true, base->version, true);
  td_diff *diff = td_diff_create(store->deltas.allocator, base, bundle);
  if (diff) swap_offer(&store->deltas, bundle, diff);
}

void td_deltas_supply(td_deltas *deltas, const td_bundle *bundle, td_slice block, td_span encoded,
                      td_held_block held) {
  td_patch patch = {.exists = true, .from = held.digest, .to = td_delta_digest_in(encoded)};
  if (td_patch_keep(&patch, deltas->allocator, td_delta_body_of(encoded), NULL)) return;
  pthread_mutex_lock(&deltas->lock);
  td_chain *chain = find(deltas, td_bundle_name(bundle));
  td_diff *offer = chain && chain->offered_for == bundle ? chain->offer : NULL;
  bool is_taken =
      offer && offer->base_version == held.version && td_diff_supply(offer, block, patch);
  pthread_mutex_unlock(&deltas->lock);
  if (!is_taken) td_deallocate(deltas->allocator, patch.bytes, patch.size);
}

void td_deltas_withdraw(td_deltas *deltas, const td_bundle *bundle) {
  swap_offer(deltas, bundle, NULL);
}

// Freeing room

bool td_deltas_has(td_deltas *deltas, const td_bundle *bundle) {
  if (deltas->count == 0) return false;
  pthread_mutex_lock(&deltas->lock);
  const td_chain *chain = find(deltas, td_bundle_name(bundle));
  bool has = chain && !chain->is_busy && (chain->latest == bundle || chain->base == bundle);
  pthread_mutex_unlock(&deltas->lock);
  return has;
}

void td_deltas_forget(td_deltas *deltas, const char *name) {
  if (deltas->count == 0) return;
  pthread_mutex_lock(&deltas->lock);
  td_chain *chain = find(deltas, name);
  if (chain) drop(deltas, chain);
  pthread_mutex_unlock(&deltas->lock);
}

// Returns whether a busy chain has been freed meanwhile.
static bool await_leaving(td_deltas *self) {
  if (self->leaving == 0 || td_is_caching) return false;
  struct timespec end;
  clock_gettime(CLOCK_MONOTONIC, &end);
  end.tv_sec += (end.tv_nsec + PATIENCE_NANOSECONDS) / 1000000000;
  end.tv_nsec = (end.tv_nsec + PATIENCE_NANOSECONDS) % 1000000000;
  while (self->leaving > 0 &&
         pthread_cond_clockwait(&self->chain_is_idle, &self->lock, CLOCK_MONOTONIC, &end) == 0) {
  }
  return self->leaving == 0;
}

// Small chains go all at once, so that many shortages cannot each search through many chains.
bool td_deltas_give_way(td_deltas *deltas, const td_device *device) {
  if (deltas->count == 0 && deltas->leaving == 0) return false;
  pthread_mutex_lock(&deltas->lock);
  td_chain *largest = NULL;
  uint64_t most = 0;
  td_chain *each;
  RB_FOREACH(each, td_chains, &deltas->chains) {
    uint64_t room = td_chain_room(each, device);
    if (room > most) largest = each;
    most = td_max(most, room);
  }
  if (!device && most < LEAST_ROOM_TO_CHOOSE)
    drop_all(deltas);
  else if (largest)
    drop(deltas, largest);
  bool has_waited = await_leaving(deltas);
  pthread_mutex_unlock(&deltas->lock);
  return most > 0 || has_waited;
}

// Finds the next chain after `name` that has held a replaced version for some time, and gives its
// name.
static bool find_idle(td_deltas *self, char name[TD_MAX_NAME_SIZE + 1]) {
  uint64_t now = td_steady_now();
  pthread_mutex_lock(&self->lock);
  td_chain *chain = RB_NFIND(td_chains, &self->chains, &(td_chain){.name = name});
  for (; chain; chain = RB_NEXT(td_chains, &self->chains, chain)) {
    if (!chain->base && !td_is_last_reference(chain->latest)) continue;
    if (!chain->idle_since) chain->idle_since = now;
    if (now - chain->idle_since >= IDLE_MICROSECONDS && strcmp(chain->name, name) != 0) break;
  }
  if (chain) snprintf(name, TD_MAX_NAME_SIZE + 1, "%s", chain->name);
  pthread_mutex_unlock(&self->lock);
  return chain;
}

// Returns whether the chain still reaches back to a version that has been read.
static bool catch_up(td_store *store, td_chain *chain) {
  td_bundle *current;
  if (td_store_get(store, chain->name, &current, NULL)) return false;
  td_chain_make(store, chain, SIZE_MAX);
  if (current->version > chain->latest->version) td_chain_extend(store, chain, current);
  td_chain_make(store, chain, SIZE_MAX);
  td_bundle_release(current);
  pthread_mutex_lock(&store->deltas.lock);
  chain->idle_since = 0;
  uint64_t oldest =
      chain->count ? chain->diffs[chain->count - 1]->base_version : chain->latest->version;
  bool is_wanted = oldest <= chain->read_version;
  pthread_mutex_unlock(&store->deltas.lock);
  return is_wanted;
}

void td_deltas_maintain(td_store *store) {
  td_deltas *self = &store->deltas;
  for (char name[TD_MAX_NAME_SIZE + 1] = ""; find_idle(self, name);) {
    td_chain *chain = acquire(self, name);
    if (!chain) continue;
    if (!catch_up(store, chain)) td_deltas_forget(self, name);
    release(self, chain);
  }
}
