// Packing the store's small blocks into fewer slabs, so that the room of removed bundles comes back
// to the pool.
//
// A block moves under the store's lock, and only while the store has the sole reference to it. Any
// reader must take that lock to get a reference, so none can see a move.
#ifndef TD_STORE_COMPACTION_H
#define TD_STORE_COMPACTION_H

#include <stdatomic.h>

#include "tensord/store.h"

// Starts zeroed.
typedef struct td_compaction {
  atomic_size_t stuck;               // The scattered bytes that the last pass could not free.
  atomic_uint_least64_t rests_until; // On td_steady_now's clock.
} td_compaction;

// Returns how many bytes a pass is expected to free.
size_t td_compaction_gain(td_store *store);

// A pass visits every name. So it is due only if it frees a fair part of the pool, or if passes
// have lately taken little of the time.
bool td_compaction_is_due(td_store *store);

// Makes a pass. The caller has the lock of the memory's hand, and not the store's.
void td_compact(td_store *store);

// Makes a pass if that would give much back to the system.
void td_compaction_maintain(td_store *store);

#endif
