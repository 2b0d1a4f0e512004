// The paths that stand for a TensorFlow checkpoint.
#ifndef TD_CLI_CHECKPOINT_PATH_H
#define TD_CLI_CHECKPOINT_PATH_H

#include <stdbool.h>

#include "base/error.h"
#include "base/memory/arena.h"

// A checkpoint's prefix is no file itself, but there may be a folder of that name beside it.
bool td_is_checkpoint_prefix(const char *path);

// Gives the prefix for a prefix, an index, a data file, or a SavedModel's folder or its variables/.
// Gives NULL for any other path.
TD_MUST_USE td_code td_find_checkpoint(td_arena *arena, const char *path, const char **out_prefix,
                                       td_error *error);

#endif
