// An output file that appears whole or not at all, and then outlasts a power cut.
#ifndef TD_CLI_OUTPUT_H
#define TD_CLI_OUTPUT_H

#include <limits.h>
#include <stdbool.h>

#include "tensord/status.h"

// The name of a file that has not been put in its place starts so.
#define TD_TEMPORARY_PREFIX ".tensorctl-"

typedef struct td_output_file {
  int fd;
  bool is_direct; // Standard output, a pipe or a device: there is nothing to take back.
  bool is_stdout; // It is standard output, under whatever name.
  bool is_named;  // Whether the temporary name exists.
  char path[PATH_MAX];
  char temporary[PATH_MAX + 32];
} td_output_file;

// "-" is standard output. Call td_output_file_close even if this fails. Only one may be open at a
// time.
TD_MUST_USE td_code td_output_file_open(td_output_file *output, const char *path, td_error *error);

// The same, but the file replaces whatever has that path, even a link or a pipe.
TD_MUST_USE td_code td_output_file_open_exactly(td_output_file *output, const char *path,
                                                td_error *error);

// Syncs the file, puts it in its place, and syncs its folder.
TD_MUST_USE td_code td_output_file_commit(td_output_file *output, td_error *error);

// Leaves no trace of a file that was not committed. It may be called again.
void td_output_file_close(td_output_file *output);

// As fsync, but a pipe, a socket or a device has nothing to sync, and some file systems cannot sync
// a folder. Returns false and sets errno on failure.
bool td_sync_if_possible(int fd);

#endif
