#include "client/cli/checkpoint_path.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "client/cli/model_folder.h"
#include "client/cli/paths.h"
#include "format/checkpoint/files.h"

#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

bool td_is_checkpoint_prefix(const char *path) {
  char index[PATH_MAX];
  struct stat status;
  return strcmp(path, "-") != 0 && (stat(path, &status) != 0 || S_ISDIR(status.st_mode)) &&
         snprintf(index, sizeof index, "%s" TD_CHECKPOINT_SUFFIX, path) < (int)sizeof index &&
         access(index, F_OK) == 0;
}

// A folder that also has weights for from_pretrained stands for those.
static td_code find_variables(td_arena *arena, const char *folder, const char **out_prefix,
                              td_error *error) {
  static const char *const names[] = {"variables/variables", "variables"};
  for (size_t i = 0; i < TD_COUNT_OF(names) && !*out_prefix; i++) {
    const char *prefix = td_join_path(arena, folder, names[i], error);
    if (!prefix) return TD_RESOURCE_EXHAUSTED;
    if (td_is_checkpoint_prefix(prefix) &&
        td_find_weights(arena, folder, &(td_weights_names){0}, NULL) == TD_INVALID_ARGUMENT)
      *out_prefix = prefix;
  }
  return TD_OK;
}

td_code td_find_checkpoint(td_arena *arena, const char *path, const char **out_prefix,
                           td_error *error) {
  *out_prefix = td_is_checkpoint_prefix(path) ? path : NULL;
  if (*out_prefix) return TD_OK;
  if (td_is_folder(path)) return find_variables(arena, path, out_prefix, error);
  if (!td_ends_with(path, TD_CHECKPOINT_SUFFIX) &&
      fnmatch("*" TD_DATA_INFIX FIVE_DIGITS "-of-" FIVE_DIGITS, path, 0) != 0)
    return TD_OK;
  *out_prefix = td_arena_copy(arena, path, (size_t)(strrchr(path, '.') - path), error);
  return *out_prefix ? TD_OK : TD_RESOURCE_EXHAUSTED;
}
