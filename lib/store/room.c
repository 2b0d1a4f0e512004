#include "store/room.h"

#include "base/assert.h"
#include "base/error.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "base/units.h"
#include "device/placement.h"
#include "device/transfer.h"
#include "store/internal.h"
#include "tensor/tensor.h"

// What goes with a send's data may need some new slabs too.
enum { MARGIN = 256 << 10 };

void td_room_init(td_room *room) {
  *room = (td_room){0};
  td_eviction_init(&room->eviction);
  td_hand_init(&room->memory);
  td_hand_init(&room->descriptions);
  for (size_t i = 0; i < TD_MAX_DEVICES; i++)
    td_hand_init(&room->devices[i]);
}

void td_room_fini(td_room *room) {
  TD_ASSERT(RB_EMPTY(&room->accounts.tree));
  td_hand_fini(&room->eviction, &room->memory);
  td_hand_fini(&room->eviction, &room->descriptions);
  for (size_t i = 0; i < TD_MAX_DEVICES; i++)
    td_hand_fini(&room->eviction, &room->devices[i]);
  td_eviction_fini(&room->eviction);
}

// Evicting the current version would take an older one along, so a use of that one counts for both.
TD_NOINLINE static void touch(td_store *store, td_bundle *bundle) {
  pthread_mutex_lock(&store->lock);
  td_eviction_touch(&store->room.eviction, bundle);
  const td_entry *entry =
      bundle->keep > 1 ? td_index_find(&store->index, td_bundle_name(bundle)) : NULL;
  if (entry) td_eviction_touch(&store->room.eviction, entry->current);
  pthread_mutex_unlock(&store->lock);
}

void td_store_touch(td_store *store, td_bundle *bundle) {
  if (bundle->is_evictable) touch(store, bundle);
}

// A shortage that is being relieved.
struct relief {
  td_store *store;
  const td_shortage *shortage; // Only a device's.
  uint64_t size;               // Only the pool's: the bytes wanted.
  bool evicts;
};

// A device's room

static bool is_on_device(const void *device, const td_bundle *bundle) {
  return bundle->device == device;
}

static uint64_t room_on_device(const void *context, const td_bundle *bundle, size_t versions) {
  const td_device *device = context;
  if (device->ops->room_to_gain) return device->ops->room_to_gain(bundle, versions);
  const td_placement *placement = td_placement_of(bundle);
  unsigned sharers = placement->references;
  return sharers > versions ? 0 : placement->room / sharers;
}

static uint64_t lack_without_deltas(void *relief) {
  const struct relief *self = relief;
  const td_shortage *shortage = self->shortage;
  for (;;) {
    uint64_t lack = shortage->lack(shortage->subject);
    if (lack == 0 || !td_deltas_give_way(&self->store->deltas, shortage->device)) return lack;
  }
}

// Returns NULL for a device that peers cannot name.
static td_hand *hand_of(td_store *store, const td_device *device) {
  for (size_t i = 0; i < store->devices.count; i++) {
    if (store->devices.items[i] == device) return &store->room.devices[i];
  }
  return NULL;
}

// A draft that has no writer has nobody to act on being told to give way, so it is swept.
static uint64_t lack_on_device(void *relief) {
  const struct relief *self = relief;
  const td_device *device = self->shortage->device;
  td_draft_table_sweep(self->store, false);
  td_hand *hand = hand_of(self->store, device);
  if (!self->evicts || !hand) return lack_without_deltas(relief);
  td_need need = {hand, is_on_device, room_on_device, device, device->evictable_room};
  return td_evict_for(self->store, &need, lack_without_deltas, relief);
}

static bool relieve(struct relief *self, uint64_t (*lack)(void *relief)) {
  td_device *device = self->shortage ? self->shortage->device : NULL;
  td_shortage shortage = {.device = device, .lack = lack, .subject = self};
  const td_hand *hand = self->shortage ? hand_of(self->store, device) : &self->store->room.memory;
  for (unsigned polls = 0; lack(self) > 0;) {
    if (!self->evicts || !hand || !td_hand_wait(hand, &polls))
      return td_transfers_relieve(&self->store->transfers, &shortage);
  }
  return true;
}

bool td_store_relieve(void *context, const td_shortage *shortage) {
  td_saving_trim(context);
  struct relief self = {context, shortage, .evicts = !shortage->is_of_descriptors};
  return relieve(&self, lack_on_device);
}

// The pool's room

static td_pool *pool_of(const td_store *store) {
  return store->devices.context.options.pool;
}

static uint64_t lack_of_memory(td_store *store, uint64_t size) {
  uint64_t needed = td_add(td_pool_used(pool_of(store)), size);
  return needed - td_min(needed, td_pool_limit(pool_of(store)));
}

static bool is_in_memory(const void *context, const td_bundle *bundle) {
  (void)context;
  return bundle->device->is_in_memory;
}

static bool is_anywhere(const void *context, const td_bundle *bundle) {
  (void)context, (void)bundle;
  return true;
}

static uint64_t room_in_pool(const void *context, const td_bundle *bundle, size_t versions) {
  (void)context;
  uint64_t room = 0;
  for (size_t i = 0; i < bundle->count; i++)
    room += td_tensor_share(bundle->slots[i].tensor, versions);
  bool is_mostly_shared = bundle->device->is_in_memory && room < bundle->size / versions / 2;
  return is_mostly_shared ? 0 : room + td_description_footprint(bundle);
}

// A bundle on another device frees only its description, so those go only if the rest are too few.
static uint64_t evict_from_pool(td_store *store, uint64_t lack) {
  td_room *room = &store->room;
  uint64_t most = room->eviction.memory;
  if (td_evict(store, &(td_need){&room->memory, is_in_memory, room_in_pool, NULL, most}, lack) == 0)
    return 0;
  pthread_mutex_lock(&room->descriptions.lock);
  lack =
      td_evict(store, &(td_need){&room->descriptions, is_anywhere, room_in_pool, NULL, most}, lack);
  pthread_mutex_unlock(&room->descriptions.lock);
  if (lack == 0) td_task_queue_drain(&store->devices.context.cleanup);
  return lack;
}

// Evicting small bundles frees slots, and only a compaction turns those into room for any size. So
// evictions go on until a compaction is due, or until there is nothing left to evict.
static uint64_t free_memory(const struct relief *self) {
  td_store *store = self->store;
  bool has_evicted = false;
  for (bool has_compacted = false;;) {
    uint64_t lack = lack_of_memory(store, self->size);
    if (lack == 0 || self->size > td_pool_limit(pool_of(store))) return lack;
    if (!has_compacted && td_compaction_is_due(store)) {
      td_compact(store);
      has_compacted = true;
      continue;
    }
    if (td_deltas_give_way(&store->deltas, NULL)) continue;
    if (!self->evicts) return lack;
    uint64_t gain = td_compaction_gain(store);
    uint64_t rest = evict_from_pool(store, lack > gain ? lack - gain : 1);
    if (rest > 0 && (!has_evicted || lack > gain)) return lack > gain ? rest : lack;
    if (rest > 0) td_compact(store);
    has_compacted = rest > 0;
    has_evicted = rest == 0;
  }
}

static uint64_t lack_after_freeing(const struct relief *self) {
  pthread_mutex_lock(&self->store->room.memory.lock);
  uint64_t lack = free_memory(self);
  pthread_mutex_unlock(&self->store->room.memory.lock);
  return lack;
}

static uint64_t lack_in_pool(void *relief) {
  td_draft_table_sweep(((struct relief *)relief)->store, false);
  return lack_after_freeing(relief);
}

bool td_store_evict(void *store, size_t size) {
  return lack_after_freeing(&(struct relief){store, .size = size, .evicts = true}) == 0;
}

void td_store_free_memory(td_store *store, uint64_t size) {
  relieve(&(struct relief){store, .size = td_add(size, MARGIN)}, lack_in_pool);
}

// What is no larger than a stage may still fit in free slots, or in the overdraft.
td_code td_store_make_room(td_store *store, uint64_t size, td_error *error) {
  struct relief self = {store, .size = td_add(size, MARGIN), .evicts = true};
  if (relieve(&self, lack_in_pool) || size <= TD_CHUNK_SIZE || store->room.eviction.count == 0 ||
      td_store_evict(store, size))
    return TD_OK;
  td_pool *pool = pool_of(store);
  return td_fail(error, TD_RESOURCE_EXHAUSTED,
                 "%s more would pass the memory limit of %s, of which %s is in use and too little "
                 "can be evicted",
                 td_format_size(size).text, td_format_size(td_pool_limit(pool)).text,
                 td_format_size(td_pool_used(pool)).text);
}

void td_store_keep_names_apart(td_store *store) {
  store->devices.context.keeps_names_apart = true;
}

uint64_t td_room_to_describe(size_t allocated_size, size_t tensor_count) {
  enum { PER_TENSOR = 256 };
  return allocated_size + (uint64_t)PER_TENSOR * tensor_count + MARGIN;
}

bool td_store_drop_deltas(void *store) {
  return td_deltas_give_way(&((td_store *)store)->deltas, NULL);
}

TD_NOINLINE static bool has_remedy(td_store *store) {
  return store->transfers.count > 0 || store->room.eviction.count > 0 ||
         td_compaction_is_due(store);
}

bool td_store_is_crowded(td_store *store, uint64_t size) {
  return lack_of_memory(store, td_add(size, MARGIN)) > 0 && has_remedy(store);
}
