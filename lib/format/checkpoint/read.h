// The internals of an open checkpoint.
#ifndef TD_FORMAT_CHECKPOINT_READ_H
#define TD_FORMAT_CHECKPOINT_READ_H

#include "format/checkpoint/assemble.h"
#include "format/checkpoint/index.h"

struct td_checkpoint {
  td_prefix prefix;
  td_work_context work;
  td_arena arena;
  td_checkpoint_index index;
  int index_fd;
  // The data file that was last read.
  int fd;
  uint64_t file;
  uint64_t file_size;
  // The running checksum of the entry that was last read: its key, the bytes summed so far, and
  // their CRC.
  const uint8_t *summed_key;
  uint64_t summed;
  uint32_t crc;
  uint8_t *gap; // A buffer for bytes that are read only to be summed.
};

// One tensor of a checkpoint. The struct points to itself, so it must not be copied.
typedef struct td_checkpoint_tensor {
  td_checkpoint *checkpoint;
  td_pieces pieces;
  // One entry for each piece, whose size matches the piece's region.
  const td_checkpoint_entry *entries;
} td_checkpoint_tensor;

TD_MUST_USE td_code td_checkpoint_describe(td_checkpoint *checkpoint, const td_row *row,
                                           td_arena *arena, td_checkpoint_tensor *out_stored,
                                           td_error *error);

// Fails with TD_DATA_LOSS unless the data files are long enough for all of the tensor's pieces.
TD_MUST_USE td_code td_checkpoint_tensor_check_files(const td_checkpoint_tensor *stored,
                                                     td_error *error);

// Returns `code`, except that a TD_DATA_LOSS becomes TD_ABORTED if a save has replaced the
// checkpoint, and gets a clearer error if the last data file is a Git LFS pointer.
TD_MUST_USE td_code td_checkpoint_explain(const td_checkpoint *checkpoint, td_code code,
                                          td_error *error);

// Returns the size that a piece's data has in a tensor, which for strings differs from its size in
// the file.
uint64_t td_checkpoint_tensor_size(const td_checkpoint_tensor *stored, size_t piece);

#endif
