// The inside of a reader. Each format fills it with tensors, and says where their bytes lie.
#ifndef TD_FORMAT_READER_H
#define TD_FORMAT_READER_H

#include "base/arena.h"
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
  // For a file whose one tensor had to be decoded in memory.
  td_pool *pool;
  td_tensor *decoded;
  struct td_archive *archive; // For a .npz. A tensor whose extent has no input is read from it.
};

// Makes room for the tensors, zeroed.
TD_MUST_USE td_code td_reader_allocate(td_reader *reader, size_t count, td_error *error);

// Copies the view's name and shape into the arena.
TD_MUST_USE td_code td_reader_keep(td_reader *reader, td_view *view, td_error *error);

#endif
