// The versions that were sent as evictable, from the least recently used on, and their removal when
// a send needs their room. The store's lock guards all this, and no other bundle pays for it.
#ifndef TD_STORE_EVICTION_H
#define TD_STORE_EVICTION_H

#include <bsd/sys/tree.h>
#include <pthread.h>
#include <sys/queue.h>

#include "device/device.h"

// A place in the order of use.
typedef struct td_use {
  TAILQ_ENTRY(td_use) link;
  td_bundle *bundle; // The index holds it. NULL in a mark, which only keeps a place.
  RB_ENTRY(td_use) node;
  uint64_t memory; // The most that evicting the bundle could free in the pool.
} td_use;

typedef struct td_eviction {
  TAILQ_HEAD(, td_use) order;
  RB_HEAD(td_use_tree, td_use) uses; // By their bundles' addresses.
  atomic_size_t count;
  atomic_uint_least64_t memory; // The sum of the uses' own.
} td_eviction;

void td_eviction_init(td_eviction *eviction);
void td_eviction_fini(td_eviction *eviction);

// The next five need the store's lock, and a bundle that is evictable.

TD_MUST_USE td_code td_eviction_add(td_eviction *eviction, td_bundle *bundle, td_error *error);
void td_eviction_remove(td_eviction *eviction, td_bundle *bundle);

// Makes the bundle the most recently used, if the store still has it.
void td_eviction_touch(td_eviction *eviction, td_bundle *bundle);

// As td_expiry_detach and td_expiry_attach. The bundle keeps its place in the order.
td_use *td_eviction_detach(td_eviction *eviction, td_bundle *bundle);
void td_eviction_attach(td_eviction *eviction, td_use *use, td_bundle *bundle);

// Returns the room that a version's description takes in the pool, leaving out its tensors.
uint64_t td_description_footprint(const td_bundle *bundle);

// Each thing that can run short, such as a device or a quota, has a hand in the order. No bundle
// before the hand is of any help to it, so its evictions pass each use of another bundle only once.
typedef struct td_hand {
  pthread_mutex_t lock; // Held throughout an eviction. Take it before any other lock.
  atomic_bool may_gain; // The last eviction fell short only because some bundles were busy.
  bool is_placed;
  td_use mark;
} td_hand;

void td_hand_init(td_hand *hand);

// Needs the store's lock, unless no other thread uses the store.
void td_hand_fini(td_eviction *eviction, td_hand *hand);

// What an eviction is for.
typedef struct td_need {
  td_hand *hand;
  // Whether the bundle takes the kind of room that is short. The answer must never change.
  bool (*is_of_help)(const void *context, const td_bundle *bundle);
  // How much would come free now, if the bundle's name has so many `versions`. For a bundle that
  // has a file, it is called without the store's lock.
  uint64_t (*room_to_gain)(const void *context, const td_bundle *bundle, size_t versions);
  const void *context;
  uint64_t most; // No less than all that could be freed, which spares a hopeless search.
} td_need;

// The next two may block, and are called without the store's lock.

// Evicts the least recently used bundles that together free `lack`, and returns 0. If all of them
// would not, it evicts none, and returns what would still be lacking. The caller has the hand's
// lock.
uint64_t td_evict(td_store *store, const td_need *need, uint64_t lack);

// Evicts until `find_lack`, which is as in a td_shortage, returns 0. Otherwise as td_evict, but it
// takes the hand's lock itself.
uint64_t td_evict_for(td_store *store, const td_need *need, uint64_t (*find_lack)(void *subject),
                      void *subject);

// After an eviction has fallen short: if bundles that are being read or changed would have made up
// for it, waits a moment and returns true, for a tenth of a second in all. The count starts at 0.
bool td_hand_wait(const td_hand *hand, unsigned *inout_polls);

#endif
