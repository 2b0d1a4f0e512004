// The files of a checkpoint, and what is common to reading and writing them.
#ifndef TD_FORMAT_CHECKPOINT_FILES_H
#define TD_FORMAT_CHECKPOINT_FILES_H

#include "base/confined.h"
#include "format/checkpoint_index.h"

// These fail with TD_INVALID_ARGUMENT if the prefix is too long.
TD_MUST_USE td_code td_index_path(const char *prefix, td_path *out_path, td_error *error);
TD_MUST_USE td_code td_data_path(const char *prefix, uint64_t file, uint64_t count,
                                 td_path *out_path, td_error *error);

// Reads the index into the arena. Fails with TD_NOT_FOUND if there is none.
TD_MUST_USE td_code td_index_read(td_prefix prefix, td_arena *arena, td_index *out_index,
                                  td_error *error);

// Opens a data file. Since the index is there, one that is missing is TD_DATA_LOSS.
TD_MUST_USE td_code td_data_open(td_prefix prefix, uint64_t file, uint64_t count, int *out_fd,
                                 uint64_t *out_size, td_error *error);

// Fails with TD_DATA_LOSS unless a data file of this size holds all of the entry.
TD_MUST_USE td_code td_entry_check_fits(const td_entry *entry, uint64_t file_size, td_error *error);

// A file under a temporary name. Starts zeroed.
typedef struct td_draft {
  bool exists;
  int folder; // Borrowed.
  int fd;
  char name[sizeof "tensord-0123456789abcdef.tempstate"];
} td_draft;

TD_MUST_USE td_code td_draft_create(td_draft *draft, int folder, td_error *error);

// Creates a draft of an index, and syncs it.
TD_MUST_USE td_code td_draft_index(td_draft *draft, int folder, td_span content, td_error *error);

// Renames it to the last part of the path.
TD_MUST_USE td_code td_draft_publish(td_draft *draft, const td_path *path, td_error *error);

// Removes it, unless it has been published.
void td_draft_fini(td_draft *draft);

TD_MUST_USE td_code td_sync(int fd, td_error *error);

// In a data file, strings are as in a tensor, but for a checksum between the lengths and the text.
// That covers the lengths as words, and the entry's checksum goes on from there.
typedef struct td_string_parts {
  td_span lengths;
  td_span text;
  uint32_t between;
  uint32_t crc; // Of all but the text.
} td_string_parts;

// It reads only the lengths, which must have been checked.
td_string_parts td_string_parts_of(const td_view *view);

#endif
