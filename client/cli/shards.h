// A model in several safetensors files, as the Hugging Face libraries save one: an index, whose
// "weight_map" gives each tensor's file.
#ifndef TD_CLI_SHARDS_H
#define TD_CLI_SHARDS_H

#include <jansson.h>
#include <stdbool.h>

#include "base/arena.h"

#define TD_INDEX_SUFFIX ".safetensors.index.json"

bool td_is_folder(const char *path);

// Whether it is a regular file that starts as a JSON object does.
bool td_is_index(const char *path);

// Gives a folder's one index or, if it has none, its one safetensors file.
TD_MUST_USE td_code td_find_model(td_arena *arena, const char *folder, const char **out_path,
                                  td_error *error);

typedef struct td_shards {
  json_t *index;
  json_t *weight_map;
  json_t *found;      // The set of tensors that have been wanted.
  const char **paths; // In the arena, sorted.
  size_t count;
  size_t next;
  size_t folder_length; // With which each of those starts.
} td_shards;

// Call td_shards_close even if this fails.
TD_MUST_USE td_code td_shards_open(td_shards *shards, td_arena *arena, const char *index_path,
                                   td_error *error);
void td_shards_close(td_shards *shards);

// Returns the path of the next shard, or NULL.
const char *td_shards_next(td_shards *shards);

// For each tensor of that shard. One that the index does not mention is wanted too.
bool td_shards_wants(td_shards *shards, const char *name);

// Fails if a tensor was not where the index said.
TD_MUST_USE td_code td_shards_check_complete(const td_shards *shards, td_error *error);

#endif
