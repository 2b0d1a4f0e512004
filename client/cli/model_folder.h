// Which file has the weights of a folder, by the rules of transformers, diffusers and PEFT.
#ifndef TD_CLI_MODEL_FOLDER_H
#define TD_CLI_MODEL_FOLDER_H

#include "base/memory/arena.h"

// These paths are relative to the folder, and are in the arena or static.
typedef struct td_weights_names {
  const char *found; // A safetensors file, or an index of shards.
  // Where a loader would look for those tensors as one file, with no variant. NULL if nothing shows
  // the folder to be a model's.
  const char *merged;
  const char *configured_index; // `found`, if that is an index which the configuration names.
} td_weights_names;

// Fails with TD_INVALID_ARGUMENT unless the folder has exactly one model to load.
TD_MUST_USE td_code td_find_weights(td_arena *arena, const char *folder,
                                    td_weights_names *out_names, td_error *error);

#endif
