#include "client/cli/shards.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"

bool td_is_folder(const char *path) {
  struct stat status;
  return strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

// The header length of a safetensors file can start with a brace too, but is followed by NULs.
bool td_is_index(const char *path) {
  struct stat status;
  FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
  if (!file) return false;
  char start[9] = "";
  size_t size = fread(start, 1, sizeof start - 1, file);
  fclose(file);
  return start[strspn(start, " \t\r\n")] == '{' && strlen(start) == size;
}

static const char *join(td_arena *arena, const char *folder, size_t length, const char *name,
                        td_error *error) {
  size_t size = length + strlen(name) + 2;
  char *path = td_arena_allocate(arena, size, 1, error);
  if (path)
    snprintf(path, size, "%.*s%s%s", (int)length, folder,
             length && folder[length - 1] != '/' ? "/" : "", name);
  return path;
}

// Counts the files with this ending, and gives the last.
static td_code find_files(td_arena *arena, const char *folder, const char *suffix,
                          const char **out_path, size_t *out_count, td_error *error) {
  DIR *listing = opendir(folder);
  if (!listing) return td_fail_errno(error, errno, "cannot list");
  *out_count = 0;
  for (const struct dirent *entry; (entry = readdir(listing));) {
    if (entry->d_name[0] == '.' || !td_ends_with(entry->d_name, suffix)) continue;
    *out_path = join(arena, folder, strlen(folder), entry->d_name, error);
    ++*out_count;
  }
  closedir(listing);
  return *out_count == 0 || *out_path ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

td_code td_find_model(td_arena *arena, const char *folder, const char **out_path, td_error *error) {
  size_t count;
  TD_TRY(find_files(arena, folder, TD_INDEX_SUFFIX, out_path, &count, error));
  if (count == 0) TD_TRY(find_files(arena, folder, ".safetensors", out_path, &count, error));
  if (count == 1) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "a model's folder must have one *" TD_INDEX_SUFFIX
                 " or else one *.safetensors, but this has %zu; name the files to send",
                 count);
}

// An index that came with a download must not lead us to other files.
static td_code list_files(const td_shards *shards, json_t *files, td_error *error) {
  const char *tensor;
  json_t *value;
  json_object_foreach(shards->weight_map, tensor, value) {
    const char *file = json_string_value(value);
    if (td_is_empty(file) || strchr(file, '/'))
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "the index must put %s in a file of its own folder", td_quote(tensor).text);
    if (json_object_set_new(files, file, json_null()) != 0)
      return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory");
  }
  return TD_OK;
}

static td_code list_paths(td_shards *shards, td_arena *arena, const char *index_path, json_t *files,
                          td_error *error) {
  TD_TRY(list_files(shards, files, error));
  shards->paths = td_arena_allocate(arena, json_object_size(files), sizeof *shards->paths, error);
  if (!shards->paths) return TD_RESOURCE_EXHAUSTED;
  const char *file;
  json_t *unused;
  json_object_foreach(files, file, unused) {
    shards->paths[shards->count] = join(arena, index_path, shards->folder_length, file, error);
    if (!shards->paths[shards->count++]) return TD_RESOURCE_EXHAUSTED;
  }
  qsort(shards->paths, shards->count, sizeof *shards->paths, td_compare_strings);
  return TD_OK;
}

td_code td_shards_open(td_shards *shards, td_arena *arena, const char *index_path,
                       td_error *error) {
  const char *slash = strrchr(index_path, '/');
  json_error_t problem;
  *shards = (td_shards){.index = json_load_file(index_path, 0, &problem),
                        .found = json_object(),
                        .folder_length = slash ? (size_t)(slash - index_path) + 1 : 0};
  if (!shards->index)
    return td_fail(error, TD_INVALID_ARGUMENT, "bad JSON on line %d: %s", problem.line,
                   td_quote(problem.text).text);
  shards->weight_map = json_object_get(shards->index, "weight_map");
  if (!json_is_object(shards->weight_map))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "this JSON has no \"weight_map\", so it is no index of shards");
  json_t *files = json_object();
  td_code code = list_paths(shards, arena, index_path, files, error);
  json_decref(files);
  return code;
}

void td_shards_close(td_shards *shards) {
  json_decref(shards->index);
  json_decref(shards->found);
}

const char *td_shards_next(td_shards *shards) {
  return shards->next < shards->count ? shards->paths[shards->next++] : NULL;
}

bool td_shards_wants(td_shards *shards, const char *name) {
  const char *file = json_string_value(json_object_get(shards->weight_map, name));
  if (file && strcmp(file, shards->paths[shards->next - 1] + shards->folder_length) != 0)
    return false;
  json_object_set_new(shards->found, name, json_null());
  return true;
}

td_code td_shards_check_complete(const td_shards *shards, td_error *error) {
  const char *tensor;
  json_t *file;
  json_object_foreach(shards->weight_map, tensor, file) {
    if (!json_object_get(shards->found, tensor))
      return td_fail(error, TD_INVALID_ARGUMENT, "the index puts %s in %s, which does not have it",
                     td_quote(tensor).text, td_quote(json_string_value(file)).text);
  }
  return TD_OK;
}
