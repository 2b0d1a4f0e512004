// Making any region of a tensor from the pieces that it is kept in.
#ifndef TD_FORMAT_ASSEMBLE_H
#define TD_FORMAT_ASSEMBLE_H

#include "format/effort.h"
#include "format/region.h"
#include "tensord/tensor.h"

enum { TD_MAX_PIECES = 1 << 14 }; // Of one tensor. Each is compared with every other.

typedef struct td_pieces {
  td_dtype dtype;
  const td_region *regions; // There is at least one, and they are all akin.
  size_t count;
  void *source;
  // Strings come a whole piece at a time, and checked. The caller releases the tensor.
  td_code (*load)(void *source, size_t piece, td_tensor **out_tensor, td_error *error);
  // Other dtypes come in order, perhaps with gaps. The last read of a piece is an empty one at its
  // end, so that a source which has a checksum can finish that.
  td_code (*read)(void *source, size_t piece, uint64_t offset, void *data, size_t size,
                  td_error *error);
} td_pieces;

// Fails with TD_INVALID_ARGUMENT unless `wanted` is akin to the pieces, and they hold each of its
// elements exactly once.
TD_MUST_USE td_code td_pieces_check(const td_pieces *pieces, const td_region *wanted,
                                    const td_effort *effort, td_error *error);

// Checks that first. Beside the result, it holds only a small buffer, or the pieces of strings.
TD_MUST_USE td_code td_pieces_assemble(const td_pieces *pieces, const td_region *wanted,
                                       const td_effort *effort, td_tensor **out_tensor,
                                       td_error *error);

#endif
