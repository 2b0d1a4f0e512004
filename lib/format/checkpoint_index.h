// The index of a checkpoint: a table with a header, and then an entry for each tensor. One that was
// saved in slices has an entry that lists them, and another for each.
#ifndef TD_FORMAT_CHECKPOINT_INDEX_H
#define TD_FORMAT_CHECKPOINT_INDEX_H

#include "format/checkpoint.h"
#include "format/table.h"

// A BundleEntryProto. Its dtype may be one that we lack.
typedef struct td_entry {
  td_span key;
  td_dtype dtype;
  td_span shape;   // A TensorShapeProto.
  td_span message; // What it was decoded from, or any message that has its slices.
  size_t slice_count;
  // Without slices: where the data is.
  uint64_t file;
  uint64_t offset;
  uint64_t size;
  uint32_t masked_crc;
} td_entry;

// Whatever these give is in the arena, or points into what they were given.

// Decoding fails with TD_DATA_LOSS.

typedef struct td_index {
  const td_row *rows; // Without the header.
  size_t count;
  uint64_t file_count;
} td_index;

TD_MUST_USE td_code td_index_decode(td_span file, td_arena *arena, td_index *out_index,
                                    td_error *error);
TD_MUST_USE td_code td_entry_decode(const td_index *index, const td_row *row, td_entry *out_entry,
                                    td_error *error);

// Gives a checked region for each slice or, if there are none, one for the whole tensor.
TD_MUST_USE td_code td_entry_regions(const td_entry *entry, td_arena *arena,
                                     td_region **out_regions, td_error *error);

// Encoding

// The key of a slice's own entry. It starts with a NUL.
TD_MUST_USE td_code td_slice_key(td_span name, const td_region *region, td_arena *arena,
                                 td_span *out_key, td_error *error);

// Sets the shape, and lists the region as a slice unless it has no ranges.
TD_MUST_USE td_code td_entry_set_region(td_entry *entry, const td_region *region, td_arena *arena,
                                        td_error *error);

// Sorts the entries, and joins those that list slices of one tensor. Fails with TD_INVALID_ARGUMENT
// if any others share a key.
TD_MUST_USE td_code td_index_encode(td_entry *entries, size_t count, uint64_t file_count,
                                    td_arena *arena, td_bytes *file, td_error *error);

#endif
