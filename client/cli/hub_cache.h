// Paths in Hugging Face's cache, where a model is at models--ORG--NAME/snapshots/HASH.
#ifndef TD_CLI_HUB_CACHE_H
#define TD_CLI_HUB_CACHE_H

#include "base/memory/arena.h"
#include "base/span.h"

// If the real path leads into a snapshot, gives its part that names the
// repository, such as "models--org--name". Otherwise the result is empty.
td_span td_cached_repository(const char *real_path);

// Gives "org/name" if the real path is that of a snapshot, and otherwise sets NULL. The result is
// in the arena.
TD_MUST_USE td_code td_snapshot_model(td_arena *arena, const char *real_path, const char **out_name,
                                      td_error *error);

#endif
