// The internals of a td_reader. Each format fills in the tensors, and says where their bytes are.
#ifndef TD_FORMAT_READER_H
#define TD_FORMAT_READER_H

#include "base/memory/arena.h"
#include "format/input.h"
#include "tensord/tensor.h"

struct td_reader {
  td_input input;
  td_input scratch;
  td_arena arena;
  td_view *tensors;
  td_extent *extents;
  size_t count;
  td_metadata *metadata;
  size_t metadata_count;
  // Used for a file whose one tensor had to be decoded in memory.
  td_pool *pool;
  td_tensor *decoded;
  // For a .npz file. A tensor whose extent has no input is read from the archive.
  struct td_archive *archive;
};

// Allocates zeroed arrays for `count` tensors.
TD_MUST_USE td_code td_reader_allocate(td_reader *reader, size_t count, td_error *error);

// Copies the view's name and shape into the arena.
TD_MUST_USE td_code td_reader_keep(td_reader *reader, td_view *view, td_error *error);

// Gives the data of a tensor that is not empty without copying it, for as long as the reader lasts.
// Gives NULL if the data is in a pipe or an archive, or has bools, which a read makes 0 or 1.
// Reading what the file has since lost raises SIGBUS.
TD_MUST_USE td_code td_reader_map(td_reader *reader, size_t index, const void **out_data,
                                  td_error *error);

#endif
