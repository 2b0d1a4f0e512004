// The steps that every change to a name is made of. All are called with the store's lock held.
//
// A change that touches only memory happens in one hold of the lock. One that touches a device
// claims the name first, and lets go of the lock while it waits. So the changes to one name are in
// one order, on the devices as in the index, and those to other names go on meanwhile.
#ifndef TD_STORE_CLAIM_H
#define TD_STORE_CLAIM_H

#include "store/internal.h"

// One change's hold on a name. Set `store` and `name`, and leave the rest zero.
typedef struct td_claim {
  LIST_ENTRY(td_claim) link;
  td_store *store;
  const char *name;
  uint64_t origin_version; // A removal may have this; see td_terms.
  bool is_listed;          // The claim keeps other changes out while the lock is let go of.
  bool is_removing;        // The change erases files while the entry still has their versions.
  td_entry *entry;         // NULL if the name has no entry. The entry may have expired.
  td_bundle *dropped[2];   // Versions to release after the lock is let go of.
} td_claim;

bool td_is_claimed(const td_store *store, const char *name);
bool td_is_being_removed(const td_store *store, const char *name);

// Waits for any other claim on the name, and finds its entry. The claim is listed if the change
// `is_slow`, or the name has files. Returns TD_WOULD_BLOCK if either has to be and it may not
// block.
TD_MUST_USE td_code td_claim_begin(td_claim *claim, bool is_slow, bool may_block);

// Ends the claim, if it has begun. Call td_claim_fini once the lock is let go of.
void td_claim_end(td_claim *claim);
void td_claim_fini(td_claim *claim);

// The current version, or NULL if there is none or it has expired.
td_bundle *td_claim_current(const td_claim *claim);

// Checks `if_absent` and `if_version`. `current` may be NULL.
TD_MUST_USE td_code td_terms_check(td_terms terms, const char *name, const td_bundle *current,
                                   td_error *error);

// Sees to it that no start will find a snapshot that the change makes stale, and that a stop will
// have the room to save `added` in place of `dropped`. Either may be NULL.
TD_MUST_USE td_code td_claim_prepare_saving(td_claim *claim, const td_bundle *added,
                                            const td_bundle *dropped, bool may_block,
                                            td_error *error);

// Makes the bundle the current version, and retains it. The one before is kept, or else goes in
// `out_replaced`, to be given to td_claim_discard. The caller puts the entry in the feed.
TD_MUST_USE td_code td_claim_install(td_claim *claim, td_bundle *bundle, bool keeps_current,
                                     td_bundle **out_replaced, td_error *error);

// Adds an older version to the entry, and retains it.
TD_MUST_USE td_code td_claim_keep(td_claim *claim, td_bundle *bundle, td_error *error);

// The functions below may let go of the lock, if the versions have files.

// See the device's `erase`.
TD_MUST_USE td_code td_claim_erase(td_claim *claim, td_bundle *bundle, const td_bundle *successor,
                                   td_error *error);

// Erases and releases a version that the entry no longer has, even if that fails. Accepts NULL.
TD_MUST_USE td_code td_claim_discard(td_claim *claim, td_bundle *bundle, const td_bundle *successor,
                                     td_error *error);

// Takes an older version out of the entry, and discards it.
TD_MUST_USE td_code td_claim_drop(td_claim *claim, td_bundle *bundle, const td_bundle *successor,
                                  td_error *error);

// Drops the oldest versions until the entry has no more than `keep`.
TD_MUST_USE td_code td_claim_trim(td_claim *claim, size_t keep, td_error *error);

// Removes the entry, and puts that in the feed as a change of this kind. A removal stops at a file
// that cannot be erased, and an expiry goes on.
TD_MUST_USE td_code td_claim_remove(td_claim *claim, td_change_kind kind, td_error *error);

// Puts a removal into the feed, at a new position. That is its version too, unless it has one.
void td_announce_removal(td_store *store, td_note removal);

#endif
