// The part of the store that only the daemon needs.
#ifndef TD_STORE_STORE_H
#define TD_STORE_STORE_H

#include "base/interim.h"
#include "device/device.h"
#include "device/folder.h"

// The terms of a change to a name. See td_put.
typedef struct td_terms {
  bool if_absent;
  uint64_t if_version;
  uint64_t ttl_ms;
  bool may_block;
} td_terms;

// Gives the current version, damaged or not. Fails with TD_NOT_FOUND.
TD_MUST_USE td_code td_store_find(td_store *store, const char *name, td_bundle **out_bundle,
                                  td_error *error);

// Whether the bundle is current and its file in place. It waits out a removal that has unlinked it.
bool td_store_keeps(td_store *store, const td_bundle *bundle);

// Whether the condition holds at this moment.
TD_MUST_USE td_code td_store_check_terms(td_store *store, const char *name, td_terms terms,
                                         td_error *error);

// Makes a bundle of host tensors, and commits it to `device`.
TD_MUST_USE td_code td_store_place(td_store *store, td_device *device, const td_bundle_parts *parts,
                                   td_terms terms, uint64_t *out_version, td_error *error);

// Gives a bundle whose data is on its device a version, and makes it current. It borrows the
// bundle.
TD_MUST_USE td_code td_store_commit(td_store *store, td_bundle *bundle, td_terms terms,
                                    td_error *error);

// Commits `copy`, which has another name, and removes `source`; or, if that is no longer current,
// fails with TD_ABORTED. It may block.
TD_MUST_USE td_code td_store_rename(td_store *store, const td_bundle *source, td_bundle *copy,
                                    td_error *error);

// td_store_remove, on terms.
TD_MUST_USE td_code td_store_delete(td_store *store, const char *name, td_terms terms,
                                    td_error *error);

// The state folder, which the store has locked; NULL if there is none.
const td_folder *td_store_state_folder(const td_store *store);

// As td_device_notice.
void td_store_notice(const td_store *store, const td_error *notice);

typedef struct td_device_usage {
  uint64_t bundle_count;
  uint64_t bundle_bytes;
  td_capacity capacity;
} td_device_usage;

td_device_usage td_store_usage(td_store *store, td_device *device);

#endif
