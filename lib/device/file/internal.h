// What the source files of the file back end share.
#ifndef TD_DEVICE_FILE_INTERNAL_H
#define TD_DEVICE_FILE_INTERNAL_H

#include "base/error.h"
#include "device/file/file.h"
#include "device/file/name.h"
#include "device/file/old_files.h"
#include "device/placement.h"
#include "format/safetensors/stored.h"

#define TD_PARTIAL_SUFFIX ".partial"

typedef struct td_file_device {
  td_device device;
  bool has_checksums;
  bool is_durable;
  td_folder *parent; // NULL unless the device may make its folders again.
  td_folder folder;
  td_folder damaged;
  atomic_bool has_lost_files; // The folder was made again, and the store has not yet been told.
  // Files must leave most descriptors to connections. The budget applies separately to
  // `open_partials`, `open_erased` and each list of `old_files`.
  size_t descriptor_budget;
  atomic_size_t open_partials;
  atomic_size_t open_erased;
  td_old_files old_files;
  atomic_uint_least64_t partial_count;
  bool has_stuck_damage; // A damaged file could not be set aside.
  pthread_mutex_t lock;  // Held while a committed file is opened, moved or unlinked.
} td_file_device;

// A current version keeps no descriptor, so the limit on descriptors does not limit the bundles.
typedef enum td_file_state {
  TD_FILE_NONE,
  // The file is being written under a temporary name. `fd` is -1 if the device was over its budget
  // of descriptors.
  TD_FILE_PARTIAL,
  TD_FILE_CURRENT,
  // The file has no name, or only that of `retired`. `fd`, unless it is -1, keeps the file for its
  // readers.
  TD_FILE_ERASED,
} td_file_state;

// The room of one file that several versions have, each by a hard link of its own.
typedef struct td_shared_room {
  atomic_size_t references;
  uint64_t size;
} td_shared_room;

typedef struct td_file {
  td_placement placement;
  td_file_state state;
  atomic_bool is_set_aside; // The file is in the folder of damaged files.
  bool lingers;             // The file has been replaced, but could not be unlinked.
  bool is_link; // The header is another version's, so the file's name says what differs.
  bool is_format_1;
  td_shared_room *shared; // If the room is shared, the placement has no room of its own.
  int fd;
  td_file_name name;
  uint64_t size;
  td_bytes header;       // The header is kept only until the commit.
  uint64_t committed_at; // On td_steady_now's clock, or 0 if an earlier run made the file.
  td_old_file *spare;    // What the file was before, if it is reused and not yet committed.
  td_old_file *retired;  // What it is to become, if it is erased and can be reused.
  uint8_t *mapping;      // Of a reused file, until the commit.
  // From here on the file has yet to be given huge pages; 0 if it is not to be.
  atomic_uint_least64_t small_from;
  bool is_lent;
  bool is_lent_blank;
  size_t checksum_count;
  uint64_t checksums[];
} td_file;

static inline td_file *td_file_of(const td_bundle *bundle) {
  return (td_file *)bundle->storage;
}

static inline td_file_device *td_file_device_of(const td_file *file) {
  return (td_file_device *)file->placement.device;
}

// Gives huge pages to all of a file that is about to be filled through a mapping.
void td_file_make_all_huge(td_file *file, int fd);

// Gives the bundle a placement with no file. NULL means TD_RESOURCE_EXHAUSTED.
td_file *td_file_create(td_bundle *bundle, size_t checksum_count, td_error *error);

static inline const td_folder *td_file_folder(const td_file *file) {
  return file->is_set_aside ? &td_file_device_of(file)->damaged : &td_file_device_of(file)->folder;
}

// Makes the folders again if they have been removed, and if the device is allowed to.
TD_MUST_USE td_code td_file_device_mend(td_file_device *device, td_error *error);

// Returns a temporary name that no other file of the device has.
td_file_name td_file_partial_name(td_file_device *device);

// Closes a partial file's own descriptor, if it has one.
void td_file_close_partial(td_file *file);

// Gives a partial file's own descriptor, or else a new descriptor that the caller must close.
TD_MUST_USE td_code td_file_open_partial(const td_file *file, int *out_fd, td_error *error);

// These implement the device's `lend`, `take_back` and `find_old_data`.
td_code td_file_lend(td_bundle *bundle, bool overwrites, td_lent_file *out_file, td_error *error);
td_code td_file_take_back(td_bundle *bundle, td_error *error);
uint8_t *td_file_find_old_data(td_bundle *bundle, td_slice slice, uint64_t *out_version);

// These implement the device's `erase` and `discard`.
td_code td_file_erase(td_bundle *bundle, const td_bundle *successor, td_error *error);
void td_file_discard(td_placement *placement);

// Frees what a file needs only until its commit.
void td_file_end_writing(td_file *file);

static inline td_code td_file_blame(const td_file *file, td_code code, td_error *error) {
  return code ? td_wrap(error, code, "%s", file->placement.device->short_name) : TD_OK;
}

// Implements the device's `share`.
td_code td_file_share(const td_bundle *source, td_bundle *copy, td_error *error);

// Has `file`, which has no room yet, count as the same file as `other`. The caller holds the
// device's lock, unless no other thread uses the device yet.
TD_MUST_USE td_code td_file_share_room(td_file *file, td_file *other, td_error *error);

// Ends the file's sharing, if any. Returns whether the file was the last to use the room, which
// then passes to the file's placement.
bool td_file_unshare(td_file *file);

// Reads the blocks of a partial file that have no checksum yet, and computes their checksums.
TD_MUST_USE td_code td_file_sum_other_blocks(const td_bundle *bundle, int fd, td_error *error);

// These functions implement the device's `read` and `check`.
td_code td_file_read(const td_bundle *bundle, td_slice slice, void *data, td_error *error);
td_code td_file_verify(const td_bundle *bundle, bool is_thorough, td_error *error);

// Fails with TD_DATA_LOSS unless the file has this size.
TD_MUST_USE td_code td_file_check_size(int fd, uint64_t size, td_error *error);

#endif
