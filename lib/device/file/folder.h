// The folders that devices keep their files in. Opening one fails with TD_PERMISSION_DENIED if
// another user could change it, a file in it, or where its path leads; see base/exclusive.h. Close
// a folder even if opening it failed.
#ifndef TD_DEVICE_FILE_FOLDER_H
#define TD_DEVICE_FILE_FOLDER_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"
#include "tensord/status.h"

// Folders and files are open only to the daemon's user and group, whatever the umask.
enum { TD_FOLDER_MODE = 0750, TD_FILE_MODE = 0640 };

typedef struct td_folder {
  int fd;                             // -1 if the folder is not open.
  char path[PATH_MAX - 2 * NAME_MAX]; // The path is absolute.
} td_folder;

// Opens a folder that a user named, making it if need be, and locks it until it is closed or the
// process dies. Fails with TD_FAILED_PRECONDITION if another daemon or device holds the lock.
TD_MUST_USE td_code td_folder_claim(td_folder *folder, const char *path, td_error *error);

// Opens a folder inside another, making it if need be.
TD_MUST_USE td_code td_folder_open(td_folder *folder, const td_folder *parent, const char *name,
                                   td_error *error);

void td_folder_close(td_folder *folder);

bool td_folder_is_removed(const td_folder *folder);

// If the folder has been removed, makes it again, and with `is_claimed` locks it again. The
// folder's descriptor keeps its number, so other threads may go on using the descriptor.
TD_MUST_USE td_code td_folder_remake(td_folder *folder, bool is_claimed, td_error *error);

// Returns whether the folder's file system is one that a power cut empties.
bool td_folder_is_in_memory(const td_folder *folder);

typedef struct td_space {
  uint64_t size;
  uint64_t free;
} td_space;

// Measures the folder's file system. One that tells no size counts as endless.
td_space td_folder_space(const td_folder *folder);

// Makes the folder's entries survive a power cut.
TD_MUST_USE td_code td_folder_sync(const td_folder *folder, td_error *error);

// Opens a file for reading and writing, making it if need be.
TD_MUST_USE td_code td_folder_create(const td_folder *folder, const char *name, int *out_fd,
                                     td_error *error);

// Gives a file a name that ends with .old, and that no other file has. Returns 0, or -1 with errno
// set.
int td_folder_retire(const td_folder *folder, const char *name);

// The visitor may rename or remove the files that it has been shown.
typedef td_code td_file_visitor(void *context, const char *name, td_error *error);
TD_MUST_USE td_code td_folder_scan(const td_folder *folder, td_file_visitor *visit, void *context,
                                   td_error *error);

#endif
