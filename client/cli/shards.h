// A model in several safetensors files, as the Hugging Face libraries save one: an index, whose
// "weight_map" gives each tensor's file. Those libraries load every tensor of every file that the
// index names, in the order of the files' names, and a later tensor replaces one of the same name.
#ifndef TD_CLI_SHARDS_H
#define TD_CLI_SHARDS_H

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"
#include "base/memory/arena.h"
#include "base/text.h"

#define TD_INDEX_SUFFIX ".safetensors.index.json"

// The file may start with a byte-order mark. The caller releases the result.
TD_MUST_USE td_code td_load_json_file(const char *path, json_t **out_root, td_error *error);

// Whether it is a regular file that starts as a JSON object does.
bool td_is_index(const char *path);

typedef struct td_shards {
  json_t *index;
  json_t *weight_map;
  json_t *positions;  // Of each tensor that has been placed, by its name.
  const char **paths; // In the arena, sorted.
  size_t count;
} td_shards;

// The index's paths start at `folder`. Call td_shards_close even if this fails.
TD_MUST_USE td_code td_shards_open(td_shards *shards, td_arena *arena, const char *index_path,
                                   const char *folder, td_error *error);
void td_shards_close(td_shards *shards);

// Returns the position in the bundle for a shard's tensor: that of the earlier tensor that it
// replaces, or else `end`.
size_t td_shards_place(td_shards *shards, const char *name, size_t end);

// Fails if a tensor of the index has not been placed.
TD_MUST_USE td_code td_shards_check_complete(const td_shards *shards, td_error *error);

#endif
