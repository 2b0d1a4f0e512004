#include "store/eviction.h"

#include <unistd.h>

#include "base/assert.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "device/placement.h"
#include "store/claim.h"
#include "tensor/tensor.h"

enum {
  STEPS_PER_HOLD = 1024, // Of the store's lock.
  POLL_MICROSECONDS = 5000,
  MOST_POLLS = 20,
};

static int compare(const td_use *a, const td_use *b) {
  return ((uintptr_t)a->bundle > (uintptr_t)b->bundle) -
         ((uintptr_t)a->bundle < (uintptr_t)b->bundle);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_use_tree, td_use, node, compare, __attribute__((unused)) static)

// The order of use

static td_use *find(td_eviction *eviction, td_bundle *bundle) {
  return RB_FIND(td_use_tree, &eviction->uses, &(td_use){.bundle = bundle});
}

void td_eviction_init(td_eviction *eviction) {
  *eviction = (td_eviction){0};
  TAILQ_INIT(&eviction->order);
}

void td_eviction_fini(td_eviction *eviction) {
  while (!RB_EMPTY(&eviction->uses))
    td_eviction_remove(eviction, RB_ROOT(&eviction->uses)->bundle);
}

uint64_t td_description_footprint(const td_bundle *bundle) {
  return td_pool_footprint(td_bundle_allocated_size(bundle)) + sizeof(td_use) + sizeof(td_entry) +
         (bundle->storage ? td_pool_footprint(td_placement_of(bundle)->allocated) : 0);
}

// A file's header lies before its first tensor, and a GPU aligns each tensor.
static uint64_t most_room(const td_bundle *bundle) {
  enum { HEADER_UNIT = 4096, PER_TENSOR = 256 };
  if (!bundle->storage) return 0;
  uint64_t header = bundle->count ? td_placement_of(bundle)->places[0]
                                  : 8 * td_bundle_allocated_size(bundle) + HEADER_UNIT;
  return td_round_up(header + bundle->size + (uint64_t)PER_TENSOR * bundle->count,
                     bundle->device->unit);
}

TD_NOINLINE td_code td_eviction_add(td_eviction *eviction, td_bundle *bundle, td_error *error) {
  td_use *use = td_allocate(bundle->allocator, sizeof *use, error);
  if (!use) return TD_RESOURCE_EXHAUSTED;
  *use = (td_use){.bundle = bundle, .memory = td_description_footprint(bundle)};
  for (size_t i = 0; i < bundle->count; i++)
    use->memory += td_tensor_footprint(bundle->slots[i].tensor);
  eviction->memory += use->memory;
  bundle->device->evictable_room += most_room(bundle);
  RB_INSERT(td_use_tree, &eviction->uses, use);
  TAILQ_INSERT_TAIL(&eviction->order, use, link);
  eviction->count++;
  return TD_OK;
}

TD_NOINLINE void td_eviction_remove(td_eviction *eviction, td_bundle *bundle) {
  td_use *use = td_eviction_detach(eviction, bundle);
  TAILQ_REMOVE(&eviction->order, use, link);
  eviction->count--;
  eviction->memory -= use->memory;
  bundle->device->evictable_room -= most_room(bundle);
  td_deallocate(bundle->allocator, use, sizeof *use);
}

void td_eviction_touch(td_eviction *eviction, td_bundle *bundle) {
  td_use *use = find(eviction, bundle);
  if (!use) return;
  TAILQ_REMOVE(&eviction->order, use, link);
  TAILQ_INSERT_TAIL(&eviction->order, use, link);
}

td_use *td_eviction_detach(td_eviction *eviction, td_bundle *bundle) {
  td_use *use = find(eviction, bundle);
  return RB_REMOVE(td_use_tree, &eviction->uses, use);
}

void td_eviction_attach(td_eviction *eviction, td_use *use, td_bundle *bundle) {
  td_use *next = TAILQ_NEXT(use, link);
  TAILQ_REMOVE(&eviction->order, use, link);
  use = td_pool_move(bundle->allocator, use, sizeof *use);
  use->bundle = bundle;
  RB_INSERT(td_use_tree, &eviction->uses, use);
  if (next)
    TAILQ_INSERT_BEFORE(next, use, link);
  else
    TAILQ_INSERT_TAIL(&eviction->order, use, link);
}

void td_hand_init(td_hand *hand) {
  *hand = (td_hand){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void td_hand_fini(td_eviction *eviction, td_hand *hand) {
  if (hand->is_placed) TAILQ_REMOVE(&eviction->order, &hand->mark, link);
  pthread_mutex_destroy(&hand->lock);
}

// Choosing the victims

// One walk from a hand towards the most recently used. Its marks let it drop the store's lock.
struct survey {
  td_store *store;
  const td_need *need;
  td_use position;
  td_use end;       // Bundles that are passed over go behind this mark.
  td_bytes victims; // An array of retained bundles.
  uint64_t room;
  uint64_t busy; // About the room of the bundles that were being read or changed.
};

// Evicting the current version removes the name, so it must take no version along that has to stay.
static bool can_go(const td_entry *entry, const td_bundle *bundle) {
  if (bundle != entry->current) return true;
  const td_bundle *older;
  for (size_t age = 1; (older = td_entry_at(entry, age)); age++) {
    if (!older->is_evictable) return false;
  }
  return !entry->change.is_being_taken;
}

// Evicting a bundle that is being read would free nothing. The caller has retained it.
static bool has_readers(td_store *store, const td_bundle *bundle) {
  unsigned others = bundle->references - 2;
  return others > 1 || (others == 1 && !td_deltas_has(&store->deltas, bundle));
}

static uint64_t room_to_gain(struct survey *self, const td_bundle *bundle) {
  td_store *store = self->store;
  const td_entry *entry = td_index_find(&store->index, td_bundle_name(bundle));
  if (!can_go(entry, bundle)) return 0;
  if (td_is_claimed(store, td_bundle_name(bundle)) || has_readers(store, bundle)) {
    self->busy += td_charge_of(bundle, bundle->device);
    return 0;
  }
  size_t versions = 1 + td_entry_older_count(entry);
  bool has_file = td_device_has_files(bundle->device);
  if (has_file) pthread_mutex_unlock(&store->lock);
  uint64_t room = self->need->room_to_gain(self->need->context, bundle, versions);
  if (has_file) pthread_mutex_lock(&store->lock);
  return room;
}

// A bundle that would free nothing is in use in some way, and so counts as recently used.
static void consider(struct survey *self, td_bundle *bundle) {
  uint64_t room = room_to_gain(self, td_bundle_retain(bundle));
  if (room > 0 && td_bytes_append(&self->victims, &bundle, sizeof(td_bundle *), NULL) == TD_OK) {
    self->room += room;
    return;
  }
  td_eviction_touch(&self->store->room.eviction, bundle);
  td_bundle_release(bundle);
}

static void survey(struct survey *self, uint64_t lack) {
  td_store *store = self->store;
  td_eviction *eviction = &store->room.eviction;
  td_hand *hand = self->need->hand;
  pthread_mutex_lock(&store->lock);
  if (!hand->is_placed) TAILQ_INSERT_HEAD(&eviction->order, &hand->mark, link);
  hand->is_placed = true;
  TAILQ_INSERT_AFTER(&eviction->order, &hand->mark, &self->position, link);
  TAILQ_INSERT_TAIL(&eviction->order, &self->end, link);
  td_use *use;
  for (size_t steps = 1;
       self->room < lack && (use = TAILQ_NEXT(&self->position, link)) != &self->end; steps++) {
    TAILQ_REMOVE(&eviction->order, &self->position, link);
    TAILQ_INSERT_AFTER(&eviction->order, use, &self->position, link);
    if (use->bundle && self->need->is_of_help(self->need->context, use->bundle))
      consider(self, use->bundle);
    if (steps % STEPS_PER_HOLD > 0) continue;
    pthread_mutex_unlock(&store->lock);
    pthread_mutex_lock(&store->lock);
  }
  if (self->room >= lack || self->victims.size == 0) {
    TAILQ_REMOVE(&eviction->order, &hand->mark, link);
    TAILQ_INSERT_BEFORE(&self->position, &hand->mark, link);
  }
  TAILQ_REMOVE(&eviction->order, &self->position, link);
  TAILQ_REMOVE(&eviction->order, &self->end, link);
  pthread_mutex_unlock(&store->lock);
}

// Evicting

static void count_eviction(const td_bundle *bundle) {
  bundle->device->evictions++;
  bundle->device->evicted_bytes += bundle->size;
}

// It never waits for a claim, whose holder may be waiting for room.
static td_code remove_version(td_claim *claim, td_bundle *bundle, td_error *error) {
  td_store *store = claim->store;
  if (td_is_claimed(store, claim->name)) return TD_OK;
  TD_TRY(td_claim_begin(claim, td_versions_would_block(&store->versions), true));
  if (!claim->entry || td_entry_find(claim->entry, bundle->version) != bundle) return TD_OK;
  TD_TRY(td_claim_prepare_saving(claim, NULL, bundle, true, error));
  td_entry *entry = claim->entry;
  if (!can_go(entry, bundle)) return TD_OK;
  td_deltas_forget(&store->deltas, claim->name);
  if (bundle != entry->current) {
    count_eviction(bundle);
    return td_claim_drop(claim, bundle, entry->current, error);
  }
  for (td_bundle *oldest; (oldest = td_entry_at(entry, td_entry_older_count(entry))) != bundle;) {
    count_eviction(oldest);
    TD_TRY(td_claim_drop(claim, oldest, bundle, error));
  }
  TD_TRY(td_claim_remove(claim, TD_REMOVAL, error));
  count_eviction(bundle);
  return TD_OK;
}

// A victim that stays must get behind the hand again. Returns false if the store has failed.
static bool evict(td_store *store, td_bundle *victim) {
  td_claim claim = {.store = store, .name = td_bundle_name(victim)};
  td_error error;
  pthread_mutex_lock(&store->lock);
  td_code code = remove_version(&claim, victim, &error);
  td_eviction_touch(&store->room.eviction, victim);
  td_claim_end(&claim);
  pthread_mutex_unlock(&store->lock);
  td_claim_fini(&claim);
  if (code) td_store_notice(store, &error);
  return code == TD_OK;
}

// Releases the survey's victims, and evicts them if they are enough.
static uint64_t conclude(struct survey *self, uint64_t lack) {
  uint64_t rest = lack - td_min(lack, self->room);
  bool is_enough = rest == 0;
  td_bundle **victims = (td_bundle **)self->victims.data;
  for (size_t i = 0; i < self->victims.size / sizeof(td_bundle *); i++) {
    if (is_enough && !evict(self->store, victims[i])) rest = lack;
    td_bundle_release(victims[i]);
  }
  td_bytes_fini(&self->victims);
  return rest;
}

uint64_t td_evict(td_store *store, const td_need *need, uint64_t lack) {
  TD_ASSERT(td_is_locked(&need->hand->lock));
  need->hand->may_gain = false;
  if (lack > need->most) return lack - need->most;
  struct survey self = {.store = store, .need = need};
  survey(&self, lack);
  need->hand->may_gain = self.room < lack && self.room + self.busy >= lack;
  return conclude(&self, lack);
}

uint64_t td_evict_for(td_store *store, const td_need *need, uint64_t (*find_lack)(void *subject),
                      void *subject) {
  pthread_mutex_lock(&need->hand->lock);
  uint64_t lack;
  while ((lack = find_lack(subject)) > 0 && (lack = td_evict(store, need, lack)) == 0) {
  }
  pthread_mutex_unlock(&need->hand->lock);
  return lack;
}

bool td_hand_wait(const td_hand *hand, unsigned *inout_polls) {
  if (!hand->may_gain || ++*inout_polls > MOST_POLLS) return false;
  usleep(POLL_MICROSECONDS);
  return true;
}
