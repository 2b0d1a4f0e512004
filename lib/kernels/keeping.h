// What SaveV2 and RestoreV2 have been asked, and the two places where they keep tensors.
#ifndef TD_KERNELS_KEEPING_H
#define TD_KERNELS_KEEPING_H

#include "format/checkpoint.h"
#include "kernels/shape.h"

#define TD_BRIDGE_SCHEME "tensord://"

typedef struct td_keeping {
  td_kernel_context *context;
  td_error *error;
  td_effort effort;
  td_arena arena;
  const char *prefix;
  // To restore, they have no tensor, and a region only if that has ranges.
  td_saved *items;
  size_t count;
} td_keeping;

// A terminated copy in the arena. `what` is for the error if it has a NUL.
TD_MUST_USE td_code td_keeping_text(td_keeping *keeping, td_span text, const char *what,
                                    const char **out_text);

// Finishes an item that is being restored. After TD_OK, it takes over the tensor.
TD_MUST_USE td_code td_keeping_give(td_keeping *keeping, size_t index, td_code code,
                                    td_tensor *tensor);

// For a prefix that starts with TD_BRIDGE_SCHEME.
TD_MUST_USE td_code td_bridge_save(td_keeping *keeping);
TD_MUST_USE td_code td_bridge_restore(td_keeping *keeping);

#endif
