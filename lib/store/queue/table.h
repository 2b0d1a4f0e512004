// The store's table of queues. The store's lock guards all of it.
#ifndef TD_STORE_QUEUE_TABLE_H
#define TD_STORE_QUEUE_TABLE_H

#include <bsd/sys/tree.h>
#include <pthread.h>
#include <sys/queue.h>

#include "base/limits.h"
#include "store/queue/queue.h"

typedef struct td_queue_table {
  RB_HEAD(td_queue_tree, td_item_queue) queues;
  RB_HEAD(td_lease_tree, td_queue_item) leases; // The items that are on a lease, by its end.
  TAILQ_HEAD(, td_item_queue) emptied; // The queues that exist and have no items, oldest first.
  size_t emptied_count;
  uint64_t last_lease;
  // A thread ends the leases. It starts with the first pop.
  pthread_t timer;
  pthread_cond_t timer_changed;
  uint64_t timer_wakes_at; // On td_steady_now's clock. No lease ends before this.
  bool has_timer;
} td_queue_table;

// The caller of these does not hold the lock, unless a comment says so.

void td_queue_table_init(td_queue_table *table);

// Every party must have been destroyed.
void td_queue_table_fini(td_store *store);

// td_store_commit, for terms that have `push`.
TD_MUST_USE td_code td_queue_push(td_store *store, td_bundle *bundle, td_device *device,
                                  const td_terms *terms, td_commit *out_commit, td_error *error);

// Puts an item that a device has into its queue. It borrows the bundle, and may block.
TD_MUST_USE td_code td_queue_adopt(td_store *store, td_bundle *bundle, td_error *error);

bool td_queue_has(td_store *store, const td_bundle *bundle);

// Gives at most `capacity` items, from behind the item `after` on, or with NULL from the first of
// the first queue. The caller releases each. `capacity` must not be 0.
size_t td_queue_list_items(td_store *store, const td_bundle *after, td_bundle **out_items,
                           size_t capacity);

// Fails with TD_NOT_FOUND, for a name that has no bundle. The message tells if it has a queue.
TD_MUST_USE td_code td_queue_fail_no_bundle(td_store *store, const char *name, td_error *error);

// The item that a walk has come to. All zeros is ahead of the first.
typedef struct td_item_cursor {
  char queue[TD_MAX_NAME_SIZE + 1];
  uint64_t id;
} td_item_cursor;

// Returns false to pause the walk. It may put a moved copy of the bundle in its place.
typedef bool td_item_visitor(void *context, td_bundle **item);

// Shows the visitor the items behind the cursor, in the queues whose names start with `prefix`. The
// caller holds the lock. Returns true if the walk has paused, and can go on from the cursor.
bool td_queues_visit_items(td_store *store, const char *prefix, td_item_cursor *cursor,
                           td_item_visitor *visit, void *context);

#endif
