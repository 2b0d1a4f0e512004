// The state folder's two files for the CPU bundles: the snapshot that a clean stop writes, and the
// room that is kept for the next one.
//
// A snapshot appears by one rename, and stays for as long as it is true. The first change to any
// name retires it, by one unlink. So a kill leaves either all of the saved bundles or none, and
// never a stale one. The file that keeps the room tells the next start that bundles were lost.
#ifndef TD_STORE_RESTART_SAVING_H
#define TD_STORE_RESTART_SAVING_H

#include <pthread.h>

#include "device/device.h"
#include "device/file/folder.h"
#include "store/restart/snapshot.h"

#define TD_SNAPSHOT_FILE "cpu.snapshot"
#define TD_ROOM_FILE "cpu.partial"

typedef struct td_saving {
  const td_folder *folder; // NULL with no state folder.
  pthread_mutex_t lock;    // Held while the files change. Take it before the store's lock.
  bool has_room_file;
  atomic_bool is_saved;    // Whether the snapshot holds the CPU bundles as they are.
  atomic_bool must_retire; // Whether a start could find a snapshot.
  atomic_uint_least64_t room;
  uint64_t needed; // By the current CPU bundles. The store's lock guards it.
} td_saving;

void td_saving_init(td_saving *saving);
void td_saving_fini(td_saving *saving);

// The room that a bundle needs, which is 0 unless a stop would save it. Accepts NULL.
static inline uint64_t td_saving_size_of(const td_bundle *bundle) {
  return bundle && bundle->device->persistence == TD_OUTLIVES_STOP ? td_snapshot_size_of(bundle)
                                                                   : 0;
}

// Whether td_saving_prepare must come before a change after which the bundles need `needed`.
// A change `takes_room` if it puts a bundle on a CPU or on DISK, and does not lower that need.
static inline bool td_saving_would_block(const td_saving *saving, uint64_t needed,
                                         bool takes_room) {
  return saving->must_retire || (takes_room && needed > saving->room);
}

TD_MUST_USE td_code td_saving_fail_closed(td_error *error);

// All the rest may block, and must be called without the store's lock.

// Retires the snapshot, and has the file system set that much room aside. Only a change that
// `takes_room` is refused for the lack of the room. Once the store is closed, it does nothing and
// fails, since the snapshot may then be the only copy of the bundles.
TD_MUST_USE td_code td_saving_prepare(td_store *store, uint64_t needed, bool takes_room,
                                      td_error *error);

// Gives back the room that the bundles no longer need.
void td_saving_trim(td_store *store);

// Puts the CPU bundles in the snapshot, unless they are there. No name may change meanwhile.
TD_MUST_USE td_code td_saving_save(td_store *store, td_error *error);

#endif
