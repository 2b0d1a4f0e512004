// What the parts of the file back end share: file.c, file_read.c and file_recover.c.
#ifndef TD_DEVICE_FILE_INTERNAL_H
#define TD_DEVICE_FILE_INTERNAL_H

#include "device/file.h"
#include "device/file_name.h"
#include "device/placement.h"
#include "format/stored.h"

#define TD_PARTIAL_SUFFIX ".partial"

typedef struct td_file_device {
  td_device device;
  bool has_checksums;
  bool is_durable;
  td_folder folder;
  td_folder damaged;
  atomic_uint_least64_t partial_count;
  bool has_stuck_damage; // A damaged file could not be set aside.
  pthread_mutex_t lock;  // Held while a committed file is opened, moved or unlinked.
} td_file_device;

// A current version keeps no descriptor, so their number does not limit the bundles.
typedef enum td_file_state {
  TD_FILE_NONE,
  TD_FILE_PARTIAL, // Being written through `fd`, under a temporary name.
  TD_FILE_CURRENT,
  TD_FILE_ERASED, // It has no name. `fd`, unless that is -1, keeps it for its readers.
} td_file_state;

typedef struct td_file {
  td_placement placement;
  td_file_state state;
  atomic_bool is_set_aside; // Whether it is in the folder of damaged files.
  bool lingers;             // It has been replaced, but could not be unlinked.
  int fd;
  td_file_name name;
  uint64_t size;
  td_bytes header; // Until the commit.
  size_t checksum_count;
  uint64_t checksums[];
} td_file;

static inline td_file *td_file_of(const td_bundle *bundle) {
  return (td_file *)bundle->storage;
}

static inline td_file_device *td_file_device_of(const td_file *file) {
  return (td_file_device *)file->placement.device;
}

// Gives the bundle a placement with no file. NULL means TD_RESOURCE_EXHAUSTED.
td_file *td_file_create(td_bundle *bundle, size_t checksum_count, td_error *error);

static inline const td_folder *td_file_folder(const td_file *file) {
  return file->is_set_aside ? &td_file_device_of(file)->damaged : &td_file_device_of(file)->folder;
}

// The device's `read` and `check`.
td_code td_file_read(const td_bundle *bundle, uint64_t offset, void *data, size_t size,
                     td_error *error);
td_code td_file_verify(const td_bundle *bundle, bool is_thorough, td_error *error);

// Fails with TD_DATA_LOSS unless the file has this size.
TD_MUST_USE td_code td_file_check_size(int fd, uint64_t size, td_error *error);

#endif
