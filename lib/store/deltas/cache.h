// The patches between the recent versions of names, made once for all readers.
//
// A name gets a *chain* when it is first fetched with an encoding, or sent as a delta. The chain
// holds the version that was last fetched so, and the diffs that lead to it. A commit does nothing
// here, so it is never slowed: the next such fetch adds a diff, and the replaced version is let go
// of once that diff is made. All of this is a cache, which gives way to any shortage, and which a
// reader can do without.
#ifndef TD_STORE_DELTAS_CACHE_H
#define TD_STORE_DELTAS_CACHE_H

#include <bsd/sys/tree.h>

#include "base/bytes.h"
#include "base/task_queue.h"
#include "store/deltas/diff.h"

typedef struct td_deltas {
  td_allocator *allocator;
  td_task_queue coders;
  // Guards the chains. Take it after the store's lock, and never allocate while holding it.
  pthread_mutex_t lock;
  pthread_cond_t chain_is_idle;
  RB_HEAD(td_chains, td_chain) chains;
  atomic_size_t count;
  atomic_size_t
      leaving; // The chains that were dropped while they were busy, and are not yet freed.
} td_deltas;

void td_deltas_init(td_deltas *deltas, td_allocator *allocator);
void td_deltas_fini(td_deltas *deltas);

// What a reader holds in place of one block. Either member may be 0.
typedef struct td_held_block {
  uint64_t version;
  uint64_t digest; // The low half.
} td_held_block;

// The next two return TD_WOULD_BLOCK if they have slow work to do and may not block.

// Says that a reader is about to fetch the version with an encoding. `base_version` is the version
// that the reader holds, or 0.
TD_MUST_USE td_code td_deltas_follow(td_store *store, td_bundle *bundle, bool has_base,
                                     uint64_t base_version, bool may_block);

// Appends an encoded block that turns what the reader holds into a block of the bundle. Returns
// TD_NOT_FOUND if the cache has none, or none that is worth sending.
TD_MUST_USE td_code td_deltas_find(td_store *store, const td_bundle *bundle, td_slice block,
                                   td_held_block held, bool may_block, td_bytes *output);

// A version that is sent as a delta against `base` offers its patches, so that they need not be
// made again once it is committed. The offer must be withdrawn before the bundle is freed. It may
// block.
void td_deltas_offer(td_store *store, td_bundle *base, const td_bundle *bundle);
void td_deltas_withdraw(td_deltas *deltas, const td_bundle *bundle);

// Adds an encoded block that has passed its check to the offer. `held` is what it was applied to.
void td_deltas_supply(td_deltas *deltas, const td_bundle *bundle, td_slice block, td_span encoded,
                      td_held_block held);

// Says whether the cache has the diffs that lead from `base_version` to the bundle.
bool td_deltas_reach(td_deltas *deltas, const td_bundle *bundle, uint64_t base_version);

// Returns whether the cache has a reference to the bundle, which it would give up with the name's
// chain. The caller may hold the store's lock.
bool td_deltas_has(td_deltas *deltas, const td_bundle *bundle);

// Drops the name's chain, so that nothing is left of a removed bundle. The caller may hold the
// store's lock.
void td_deltas_forget(td_deltas *deltas, const char *name);

// Drops the chain that has the most room on the device, or with NULL in the pool. Returns false if
// none has any. The caller may hold the store's lock.
bool td_deltas_give_way(td_deltas *deltas, const td_device *device);

// Turns replaced versions that no reader has come for into diffs, which are far smaller. It may
// block.
void td_deltas_maintain(td_store *store);

#endif
