// An output file that appears whole or not at all.
#ifndef TD_CLI_OUTPUT_H
#define TD_CLI_OUTPUT_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "tensord/status.h"

typedef struct td_output {
  int fd;
  bool is_direct; // Standard output, a pipe or a device: there is nothing to take back.
  bool is_stdout; // Under any name.
  bool is_named;  // Whether the temporary name exists.
  char path[PATH_MAX];
  char temporary[PATH_MAX + 32];
} td_output;

// "-" is standard output. Call td_output_close even if this fails. Only one may be open at a time.
TD_MUST_USE td_code td_output_open(td_output *output, const char *path, td_error *error);

// Fails now if the file could not grow to this size, as far as the system can tell.
TD_MUST_USE td_code td_output_reserve(td_output *output, uint64_t size, td_error *error);

// Puts the file in its place.
TD_MUST_USE td_code td_output_commit(td_output *output, td_error *error);

// Leaves no trace of a file that was not committed.
void td_output_close(td_output *output);

#endif
