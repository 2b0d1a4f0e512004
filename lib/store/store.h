// The part of the store that only the daemon needs.
#ifndef TD_STORE_STORE_H
#define TD_STORE_STORE_H

#include "base/interim.h"
#include "device/device.h"
#include "device/file/folder.h"

// The terms of a change to a name. See td_put.
typedef struct td_terms {
  bool if_absent;
  bool keeps_device; // The caller chose no device, so a name that exists stays on its own.
  bool is_update;    // The new version also has the current one's other tensors and metadata.
  bool supersedes;   // The new version has the same content, so the current one is not kept.
  bool evictable;    // The store may remove the new version when it needs the room.
  bool may_block;
  uint32_t keep;
  uint64_t if_version;
  uint64_t ttl_ms;
  uint64_t expires; // In place of `ttl_ms`: a time on td_wall_now's clock.
  // Unless 0, the change is one that another daemon has made under this number, and the store's
  // guard is not asked.
  uint64_t origin_version;
  // For a move: the version, under another name, that the same change removes. If that version is
  // no longer current, or is being taken, the change fails with TD_ABORTED.
  const td_bundle *source;
  struct td_quota *quota;     // NULL, or the quota that the change must stay within.
  struct td_quota_hold *hold; // NULL, or the part of that quota which the sender holds already.
  // Unless NULL, the bundle is appended to the queue of its name. See store/queue/queue.h.
  const struct td_push_terms *push;
} td_terms;

// What a commit did.
typedef struct td_commit {
  uint64_t version;
  uint64_t replaced; // The version that the name had before, or 0.
} td_commit;

// Reading

// Gives a kept version, or with 0 the current one, damaged or not. Fails with TD_NOT_FOUND.
TD_MUST_USE td_code td_store_find(td_store *store, const char *name, uint64_t version,
                                  td_bundle **out_bundle, td_error *error);

// TD_NOT_FOUND, or TD_INVALID_ARGUMENT if no bundle could have the name.
TD_MUST_USE td_code td_store_fail_absent(const char *name, td_error *error);

// Whether the bundle is one of its name's versions, or of its queue's items.
bool td_store_has(td_store *store, const td_bundle *bundle);

// Like td_store_has, but it first waits out a removal, which may have unlinked the bundle's file.
bool td_store_has_file(td_store *store, const td_bundle *bundle);

// Changing

// Fails with TD_INVALID_ARGUMENT past TD_MAX_KEEP.
TD_MUST_USE td_code td_check_keep(uint64_t keep, td_error *error);

// See td_devices_choose.
TD_MUST_USE td_code td_store_choose_device(td_store *store, const char *name,
                                           td_device **out_device, td_error *error);

// Checks that the terms hold at this moment. If they keep the name on its device, that device goes
// in `inout_device`.
TD_MUST_USE td_code td_store_check_terms(td_store *store, const char *name, td_terms terms,
                                         td_device **inout_device, td_error *error);

// Makes a bundle of tensors in memory, and commits it to `device`. With NULL for that, a name that
// exists stays on its device, and a new name goes to CPU:0.
TD_MUST_USE td_code td_store_place(td_store *store, td_device *device, const td_bundle_parts *parts,
                                   td_terms terms, td_commit *out_commit, td_error *error);

// Gives a bundle a version, and makes it current on `device`. If its data lies elsewhere, a copy
// takes its place. It borrows the bundle. TD_UNKNOWN means that the change was made, but that a
// file which it should have removed may be left.
TD_MUST_USE td_code td_store_commit(td_store *store, td_bundle *bundle, td_device *device,
                                    td_terms terms, td_commit *out_commit, td_error *error);

// td_store_remove, on terms.
TD_MUST_USE td_code td_store_delete(td_store *store, const char *name, td_terms terms,
                                    td_error *error);

// As td_store_delete, but it also succeeds if a recent removal had the same `receipt`, unless that
// is 0. See RemoveRequest in tensord.proto.
TD_MUST_USE td_code td_store_delete_once(td_store *store, const char *name, td_terms terms,
                                         uint64_t receipt, td_error *error);

// Tells this store's followers that the origin has removed a name. They may hold it though this
// store does not, which may have lost it in a restart or may never have finished receiving it.
void td_store_pass_on_removal(td_store *store, const char *name, uint64_t origin_version);

// Drops the name's older versions that are below `version`. It may block.
TD_MUST_USE td_code td_store_drop_history(td_store *store, const char *name, uint64_t version,
                                          td_error *error);

// Keeps other takers off a version until it is removed or replaced, or the take is ended. Fails
// with TD_NOT_FOUND if another has it, and with TD_ABORTED if it is no longer current.
TD_MUST_USE td_code td_store_begin_take(td_store *store, const td_bundle *bundle, bool may_block,
                                        td_error *error);
void td_store_end_take(td_store *store, const char *name, uint64_t version);

// The store as a whole

// Decides whether this daemon's own peers may change a name. It is called on any thread, without
// the store's lock, and `error` may be NULL.
typedef struct td_guard {
  td_code (*check)(struct td_guard *guard, const char *name, bool is_removal, td_error *error);
} td_guard;

// The guard must outlast the store's use. With NULL, every name may be changed.
void td_store_set_guard(td_store *store, td_guard *guard);

// A random number for this run of the store.
uint64_t td_store_life(const td_store *store);

// Whether the store has made the version itself, in this run.
bool td_store_has_made(const td_store *store, const td_bundle *bundle);

// The state folder, which the store has locked; NULL if there is none.
const td_folder *td_store_state_folder(const td_store *store);

struct td_transfers *td_store_transfers(td_store *store);
struct td_deltas *td_store_deltas(td_store *store);

// Call this every few seconds; it may block. It frees the room that other processes and lost
// writers have let go of, and makes SHM's folder again if that was removed. It fails while a device
// has no folder.
TD_MUST_USE td_code td_store_maintain(td_store *store, td_error *error);

// Has stalled transfers give way to `size` more bytes of the pool. It may block.
void td_store_free_memory(td_store *store, uint64_t size);

// Frees some of the pool's memory that only holds deltas, if there is any. It is a td_reclaimer.
bool td_store_drop_deltas(void *store);

// Whether td_store_free_memory might have something to do. It does not block.
bool td_store_is_crowded(td_store *store, uint64_t size);

// How many bytes td_store_save would write now.
uint64_t td_store_unsaved_size(td_store *store);

// As td_device_notice.
void td_store_notice(const td_store *store, const td_error *notice);

typedef struct td_device_usage {
  uint64_t bundle_count;
  uint64_t bundle_bytes;
  td_capacity capacity;
  uint64_t evictions; // Of versions, since the start.
  uint64_t evicted_bytes;
} td_device_usage;

td_device_usage td_store_usage(td_store *store, td_device *device);

#endif
