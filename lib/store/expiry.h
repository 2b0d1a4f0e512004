// The bundles that will expire, and the thread that removes them. That starts with the first.
// Lookups treat a bundle as gone from the moment that its time is up, so the thread need not hurry.
#ifndef TD_STORE_EXPIRY_H
#define TD_STORE_EXPIRY_H

#include <bsd/sys/tree.h>
#include <pthread.h>

#include "tensord/store.h"

typedef struct td_expiry {
  td_store *store;
  RB_HEAD(td_deadline_tree, td_deadline) deadlines;
  pthread_cond_t changed;
  pthread_t thread;
  bool is_running;
  bool is_enabled;
} td_expiry;

void td_expiry_init(td_expiry *expiry, td_store *store);

// Nothing is removed before this: at start-up, an expired version must first displace older ones.
void td_expiry_enable(td_expiry *expiry);

// Stops the thread.
void td_expiry_fini(td_expiry *expiry);

// These two need the store's lock, and do nothing for a bundle that never expires.
TD_MUST_USE td_code td_expiry_add(td_expiry *expiry, td_bundle *bundle, td_error *error);
void td_expiry_remove(td_expiry *expiry, td_bundle *bundle);

// A compaction detaches a bundle's deadline, or NULL, and attaches it to the bundle's new address,
// all in one hold of the store's lock.
struct td_deadline *td_expiry_detach(td_expiry *expiry, td_bundle *bundle);
void td_expiry_attach(td_expiry *expiry, struct td_deadline *deadline, td_bundle *bundle);

#endif
