// What an update makes of a bundle: which tensors and metadata the next version has.
#ifndef TD_TENSOR_MERGE_H
#define TD_TENSOR_MERGE_H

#include "base/memory/arena.h"
#include "tensor/bundle.h"

// Where a tensor of a new bundle comes from.
typedef struct td_tensor_origin {
  const td_bundle *bundle;
  size_t index;
} td_tensor_origin;

// Describes the next version, with one origin for each of its tensors. The results point into the
// arena and the two bundles.
//
// A tensor that goes by several names in `base` changes under all of them, unless `changes` gives
// those names separate tensors. Tensors that are apart in `base` stay apart.
TD_MUST_USE td_code td_merge_plan(const td_bundle *base, const td_bundle *changes, td_arena *arena,
                                  td_bundle_parts *out_parts, const td_tensor_origin **out_origins,
                                  td_error *error);

#endif
