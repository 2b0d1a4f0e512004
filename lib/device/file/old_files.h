// The files of released versions, for as long as they take room. Thread-safe.
//
// A file is *held* while another process has it open or mapped. Most are freed after that. But a
// large one on a tmpfs keeps a temporary name, and becomes a *spare*: its pages wait for a new
// version, which is then written and mapped several times as fast. Spares give way to any shortage.
#ifndef TD_DEVICE_FILE_OLD_FILES_H
#define TD_DEVICE_FILE_OLD_FILES_H

#include <sys/queue.h>

#include "device/device.h"
#include "device/file/folder.h"
#include "device/file/name.h"

enum { TD_LEAST_SPARE_SIZE = 256 << 10 };

typedef enum td_old_file_state {
  TD_OLD_FILE_BUSY, // This process still reads it, or is blanking it.
  TD_OLD_FILE_HELD,
  TD_OLD_FILE_SPARE,
} td_old_file_state;

typedef struct td_old_file {
  LIST_ENTRY(td_old_file) link;
  size_t allocated;
  td_old_file_state state;
  int fd;
  uint64_t room;
  // Only a file that can become a spare has the rest.
  td_file_name name;
  uint64_t patience; // How long it stays a spare, in microseconds.
  uint64_t expires;  // On td_steady_now's clock.
  uint64_t version;  // The one whose data it has, or 0 once it is blank.
  bool wants_blanking;
  bool is_disowned; // Other names than `owner` may have it, unless names are kept apart.
  char owner[];     // The name that had it.
} td_old_file;

typedef struct td_old_files {
  td_device *device;
  const td_folder *folder;
  pthread_mutex_t lock;
  LIST_HEAD(td_old_file_list, td_old_file) named;
  struct td_old_file_list unnamed;
  pthread_cond_t has_blanked;
  size_t blanking_count;
  size_t named_count;
  size_t unnamed_count;
  size_t capacity; // Of each list, since each file takes a descriptor.
  bool has_overflowed;
} td_old_files;

void td_old_files_init(td_old_files *files, td_device *device, const td_folder *folder,
                       size_t capacity);
void td_old_files_fini(td_old_files *files);

// Lists the file of a version that is being erased, as one that can become a spare. The caller then
// gives it its `name`, and later passes it to td_old_files_add or td_old_files_forget. Returns NULL
// if there are too many. `age` is how long the version lasted.
td_old_file *td_old_files_expect(td_old_files *files, const td_bundle *bundle, uint64_t age,
                                 bool wants_blanking);

// Removes that file's name, if it has one, and takes it off the list.
void td_old_files_forget(td_old_files *files, td_old_file *file);

// Takes over a descriptor, and the room that the device counts for its file. `expected` is NULL for
// a file that has no name.
void td_old_files_add(td_old_files *files, td_old_file *expected, int fd, uint64_t room);

// Has the name's files blanked and opened to other names, so that nothing is left of it.
void td_old_files_disown(td_old_files *files, const char *name);

// Gives a spare of about the bundle's size, or NULL. The caller takes over its name, descriptor and
// room, and frees it with td_old_file_free.
td_old_file *td_old_files_take(td_old_files *files, const td_bundle *bundle);

// Deletes a spare that was taken in vain.
void td_old_files_discard(td_old_files *files, td_old_file *file);

// Accepts NULL.
void td_old_file_free(td_old_file *file);

// Notices which files are no longer held. It frees the spares that have waited too long, or with
// `is_short` all of them.
void td_old_files_sweep(td_old_files *files, bool is_short);

#endif
