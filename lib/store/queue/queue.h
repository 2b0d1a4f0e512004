// Queues: bundles that wait, oldest first, until one consumer has confirmed each.
//
// An *item* is a bundle that has its queue's name, and whose version is its id. Queues have names
// of their own, apart from the index and the change feed. A push is td_store_commit with
// `terms.push`.
#ifndef TD_STORE_QUEUE_QUEUE_H
#define TD_STORE_QUEUE_QUEUE_H

#include "base/limits.h"
#include "store/queue/party.h"
#include "store/store.h"

// See Push in tensord.proto.
typedef struct td_push_terms {
  uint64_t max_length;
  uint64_t max_size;
  bool drops_oldest;
  // On td_steady_now's clock, or 0. Until then, a push to a full queue returns TD_WOULD_WAIT.
  uint64_t waits_until;
} td_push_terms;

// Producers that wait for room take turns, so that small items cannot keep a large one out for
// ever. This returns false while others are ahead of the party, which is then woken when none is.
bool td_queue_take_turn(td_party *party, const char *name);

// Call it after a push has returned TD_WOULD_WAIT. The party is woken when there may be room.
TD_MUST_USE td_code td_queue_await_room(td_party *party, const char *name, td_error *error);

typedef struct td_pop_plan {
  const char *name;
  size_t count; // From 1 to TD_MAX_POPPED_ITEMS.
  uint64_t lease_ms;
  bool waits; // If the queue is empty, the party is woken when there may be an item.
} td_pop_plan;

// The caller supplies the arrays, and releases the bundles.
typedef struct td_popped {
  uint64_t lease;
  size_t count;
  td_bundle **bundles;
  uint32_t *deliveries;
} td_popped;

// Leases the oldest items to the party. It does not block. Fails with TD_NOT_FOUND if there is
// none.
TD_MUST_USE td_code td_queue_pop(td_party *party, const td_pop_plan *plan, td_popped *inout_popped,
                                 td_error *error);

// Some items of one lease.
typedef struct td_leased {
  const char *name;
  uint64_t lease;
  const uint64_t *ids;
  size_t count;
} td_leased;

// If the lease has lost any of the items, each of these three acts on the others and fails with
// TD_ABORTED.

// Removes the items. An item whose file cannot be erased stays in the queue.
TD_MUST_USE td_code td_queue_confirm(td_store *store, const td_leased *items, bool may_block,
                                     td_error *error);
TD_MUST_USE td_code td_queue_requeue(td_store *store, const td_leased *items, td_error *error);
TD_MUST_USE td_code td_queue_renew(td_store *store, const td_leased *items, uint64_t lease_ms,
                                   td_error *error);

// Removes a queue with all its items. It may block. Fails with TD_NOT_FOUND.
TD_MUST_USE td_code td_queue_remove(td_store *store, const char *name, td_error *error);

// See QueueInfo in tensord.proto.
typedef struct td_queue_figures {
  td_device *device;
  uint64_t length;
  uint64_t size;
  uint64_t leased;
  uint64_t waiting_producers;
  uint64_t waiting_consumers;
  uint64_t pushed;
  uint64_t confirmed;
  uint64_t returned;
  uint64_t dropped;
} td_queue_figures;

// Returns false to end the listing. It is called with the store locked, so it must be quick and
// must not use the store.
typedef bool td_queue_lister(void *context, const char *name, const td_queue_figures *figures);

// Shows the lister the queues whose names start with `prefix` and sort after `after`, in byte
// order.
void td_queue_list(td_store *store, const char *prefix, const char *after, td_queue_lister *list,
                   void *context);

// The device that the queue's last push went to, or NULL if there is no such queue.
td_device *td_queue_device(td_store *store, const char *name);

#endif
