// Opening paths that a peer has chosen, and that must stay inside one folder, the root.
//
// A path is resolved by name, symbolic links and all, and refused with TD_PERMISSION_DENIED unless
// it ends inside. The result is then opened from the root down, following no link. So whatever is
// renamed meanwhile, nothing outside is opened.
#ifndef TD_BASE_CONFINED_H
#define TD_BASE_CONFINED_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "tensord/status.h"

typedef struct td_path {
  char text[PATH_MAX];
} td_path;

// Makes the folder if need be, and gives the form of its path that the functions below take.
TD_MUST_USE td_code td_confined_root(const char *folder, td_path *out_root, td_error *error);

// Opens a regular file for reading. With a NULL root it may be anywhere.
TD_MUST_USE td_code td_confined_open(const char *root, const char *path, int *out_fd,
                                     uint64_t *out_size, td_error *error);

// Opens the folder that has, or is to have, the last part of `path`. What it makes, it syncs.
TD_MUST_USE td_code td_confined_open_parent(const char *root, const char *path, bool makes_folders,
                                            int *out_fd, td_error *error);

// Removes that folder, if it is empty and is not the root.
void td_confined_remove_parent(const char *root, const char *path);

// What follows the last slash.
const char *td_path_leaf(const char *path);

#endif
