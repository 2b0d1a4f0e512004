// The inside of a store, for the files of this folder.
#ifndef TD_STORE_INTERNAL_H
#define TD_STORE_INTERNAL_H

#include <sys/queue.h>

#include "device/devices.h"
#include "store/expiry.h"
#include "store/index.h"
#include "store/store.h"
#include "store/versions.h"
#include "store/watch.h"

struct td_store {
  td_devices devices;
  pthread_mutex_t lock; // Guards the rest. A bundle is made before it is taken, and freed after.
  td_bundle_index index;
  td_versions versions;
  td_watchers watchers;
  td_expiry expiry;
  // The names whose files are being changed, which happens outside the lock.
  LIST_HEAD(, td_claim) claims;
  pthread_cond_t claim_ended;
};

// Makes a bundle that a device found at start-up current, unless its name has a higher version.
// The loser is erased. It borrows the bundle.
TD_MUST_USE td_code td_store_adopt(td_store *store, td_bundle *bundle, td_error *error);

// Removes a version whose time is up, if it is still current, even if its file cannot be erased.
void td_store_expire(td_store *store, td_bundle *bundle);

// TD_NOT_FOUND, or TD_INVALID_ARGUMENT if no bundle could have the name.
TD_MUST_USE td_code td_store_fail_absent(const char *name, td_error *error);

// Takes up what the folders hold.
TD_MUST_USE td_code td_store_recover(td_store *store, td_error *error);

#endif
