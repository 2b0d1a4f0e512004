// The inside of an open checkpoint.
#ifndef TD_FORMAT_CHECKPOINT_READ_H
#define TD_FORMAT_CHECKPOINT_READ_H

#include "format/assemble.h"
#include "format/checkpoint_index.h"

struct td_checkpoint {
  td_prefix prefix;
  td_effort effort;
  td_arena arena;
  td_index index;
  // The data file that was last read.
  int fd;
  uint64_t file;
  uint64_t file_size;
  // How far the checksum of the entry that was last read has come.
  const uint8_t *summed_key;
  uint64_t summed;
  uint32_t crc;
  uint8_t *gap; // For what is read only for that.
};

// One of its tensors. It points to itself, so it cannot be copied.
typedef struct td_kept {
  td_checkpoint *checkpoint;
  td_pieces pieces;
  const td_entry *entries; // One for each piece, with the size that its region calls for.
} td_kept;

TD_MUST_USE td_code td_checkpoint_describe(td_checkpoint *checkpoint, const td_row *row,
                                           td_arena *arena, td_kept *out_kept, td_error *error);

// Fails with TD_DATA_LOSS unless the data files are long enough for all its pieces.
TD_MUST_USE td_code td_kept_check_files(const td_kept *kept, td_error *error);

// The size of a piece's data as a tensor has it.
uint64_t td_kept_size(const td_kept *kept, size_t piece);

#endif
