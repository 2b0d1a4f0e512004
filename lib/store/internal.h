// The inside of a store, for the files of this folder.
#ifndef TD_STORE_INTERNAL_H
#define TD_STORE_INTERNAL_H

#include <sys/queue.h>

#include "device/devices.h"
#include "store/deltas/cache.h"
#include "store/draft_table.h"
#include "store/expiry.h"
#include "store/index.h"
#include "store/queue/table.h"
#include "store/restart/saving.h"
#include "store/room.h"
#include "store/store.h"
#include "store/transfers.h"
#include "store/versions.h"
#include "store/watch.h"

enum { TD_RECEIPTS = 16384 };

struct td_store {
  td_devices devices;
  td_draft_table drafts;
  td_transfers transfers;
  td_deltas deltas;
  td_guard *_Atomic guard;
  uint64_t recovered_up_to; // The versions that this run makes are above this.
  pthread_mutex_t lock;     // Guards the members below. Bundles are made and freed outside it.
  td_index index;
  td_feed feed;
  td_versions versions;
  td_expiry expiry;
  td_saving saving;
  td_room room;
  td_queue_table queues;
  bool is_closed;               // td_store_save has begun, so no name may change.
  LIST_HEAD(, td_claim) claims; // Each claim occupies a thread, so claims are few.
  pthread_cond_t claim_ended;
  uint64_t *receipts; // A ring of the last removals' receipts, made on first use.
  size_t receipt_count;
};

// Asks the guard, if there is one. The caller does not hold the lock.
TD_MUST_USE static inline td_code td_store_check_guard(td_store *store, const char *name,
                                                       bool is_removal, td_error *error) {
  td_guard *guard = store->guard;
  return guard ? guard->check(guard, name, is_removal, error) : TD_OK;
}

// Gives the name's entry, or NULL if it has none or has expired. The caller holds the lock.
td_entry *td_store_find_entry(td_store *store, const char *name);

// As td_store_commit, but it spares a small send the copying of its terms.
TD_MUST_USE td_code td_store_commit_on(td_store *store, td_bundle *bundle, td_device *device,
                                       const td_terms *terms, td_commit *out_commit,
                                       td_error *error);

// Commits a bundle on the device that holds its data, and gives NULL in `out_device`. If the terms
// keep the name on another device, it gives that device instead, and changes nothing.
TD_MUST_USE td_code td_store_try_commit(td_store *store, td_bundle *bundle, const td_terms *terms,
                                        td_commit *out_commit, td_device **out_device,
                                        td_error *error);

// Adds a version that a device found at start-up to its name, or an item to its queue. It borrows
// the bundle.
TD_MUST_USE td_code td_store_adopt(td_store *store, td_bundle *bundle, td_error *error);

// After the last td_store_adopt: erases the versions that their names do not keep, and starts the
// change feed.
TD_MUST_USE td_code td_store_settle(td_store *store, td_error *error);

// Removes a version whose time is up, even if its file cannot be erased. If it is the current one,
// the name goes with it.
void td_store_expire(td_store *store, td_bundle *bundle);

// Shows each version and each queued item to the visitor, which borrows it, until the visitor
// fails. Those that have expired and are not yet removed are among them.
typedef td_code td_version_visitor(void *context, td_bundle *bundle, td_error *error);
TD_MUST_USE td_code td_store_visit(td_store *store, td_version_visitor *visit, void *context,
                                   td_error *error);

// The devices' td_reliever.
bool td_store_relieve(void *context, const td_shortage *shortage);

// Takes up what the folders hold.
TD_MUST_USE td_code td_store_recover(td_store *store, td_error *error);

#endif
