// How the store finds room for a caller that lacks it. In this order, it packs small blocks, drops
// cached deltas, evicts bundles if the caller is a send, and has stalled transfers give way.
#ifndef TD_STORE_ROOM_H
#define TD_STORE_ROOM_H

#include "device/devices.h"
#include "store/account.h"
#include "store/compaction.h"
#include "store/eviction.h"

typedef struct td_room {
  td_accounts accounts;
  td_eviction eviction;
  td_compaction compaction;
  td_hand memory;                  // For the data in the pool.
  td_hand descriptions;            // For all that is in the pool, wherever the data lies.
  td_hand devices[TD_MAX_DEVICES]; // By the devices' places in the store.
} td_room;

void td_room_init(td_room *room);

// No quota may be left.
void td_room_fini(td_room *room);

// As td_store_free_memory, for a send, so it evicts too. The send's allocations may still fail.
// It fails if bundles would otherwise be evicted for the start of a send that cannot fit.
TD_MUST_USE td_code td_store_make_room(td_store *store, uint64_t size, td_error *error);

// A description cannot evict as it is allocated, since parts of it are made under the store's lock.
// This returns the memory to make room for first, from the bundle's allocated size and its tensors.
uint64_t td_room_to_describe(size_t allocated_size, size_t tensor_count);

// The pool's td_evictor. It waits for no transfer.
bool td_store_evict(void *store, size_t size);

// From now on, no file's pages are reused for another name. Any thread may call it.
void td_store_keep_names_apart(td_store *store);

// Counts a read of the bundle's data as a use. The caller does not hold the store's lock.
void td_store_touch(td_store *store, td_bundle *bundle);

#endif
