#include "client/cli/shards.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/paths.h"
#include "format/foreign.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

// Some editors on Windows start a text with the mark, and Jansson would refuse it.
static FILE *open_json(const char *path) {
  FILE *file = fopen(path, "re");
  char start[sizeof BYTE_ORDER_MARK] = "";
  if (file && !(fgets(start, sizeof start, file) && strcmp(start, BYTE_ORDER_MARK) == 0))
    rewind(file);
  return file;
}

td_code td_load_json_file(const char *path, json_t **out_root, td_error *error) {
  FILE *file = open_json(path);
  if (!file) return td_fail_errno(error, errno, "cannot open");
  json_error_t problem;
  *out_root = json_loadf(file, JSON_DECODE_INT_AS_REAL, &problem);
  td_code code = *out_root ? TD_OK
                           : td_fail(error, TD_INVALID_ARGUMENT, "bad JSON on line %d: %s",
                                     problem.line, td_quote(problem.text).text);
  code = td_blame_lfs_pointer(fileno(file), code, error);
  fclose(file);
  return code;
}

// The header length of a safetensors file can start with a brace too, but is followed by NULs.
bool td_is_index(const char *path) {
  struct stat status;
  FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open_json(path) : NULL;
  if (!file) return false;
  char start[9] = "";
  size_t size = fread(start, 1, sizeof start - 1, file);
  fclose(file);
  return start[strspn(start, " \t\r\n")] == '{' && strlen(start) == size;
}

// An index that came with a download must not lead us to other files.
static td_code list_files(const td_shards *shards, json_t *files, td_error *error) {
  const char *tensor;
  json_t *value;
  json_object_foreach(shards->weight_map, tensor, value) {
    const char *file = json_string_value(value);
    if (!td_stays_inside(file))
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "the index must put %s in a file inside the model's folder",
                     td_quote(tensor).text);
    if (json_object_set_new(files, file, json_null()) != 0)
      return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory");
  }
  return TD_OK;
}

static td_code list_paths(td_shards *shards, td_arena *arena, const char *folder, json_t *files,
                          td_error *error) {
  TD_TRY(list_files(shards, files, error));
  shards->paths = td_arena_allocate(arena, json_object_size(files), sizeof *shards->paths, error);
  if (!shards->paths) return TD_RESOURCE_EXHAUSTED;
  const char *file;
  json_t *unused;
  json_object_foreach(files, file, unused) {
    shards->paths[shards->count] = td_join_path(arena, folder, file, error);
    if (!shards->paths[shards->count++]) return TD_RESOURCE_EXHAUSTED;
  }
  qsort(shards->paths, shards->count, sizeof *shards->paths, td_compare_strings);
  return TD_OK;
}

td_code td_shards_open(td_shards *shards, td_arena *arena, const char *index_path,
                       const char *folder, td_error *error) {
  *shards = (td_shards){.positions = json_object()};
  TD_TRY(td_load_json_file(index_path, &shards->index, error));
  shards->weight_map = json_object_get(shards->index, "weight_map");
  if (!json_is_object(shards->weight_map))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "this JSON has no \"weight_map\", so it is no index of shards");
  if (json_object_size(shards->weight_map) == 0)
    return td_fail(error, TD_INVALID_ARGUMENT, "the index lists no tensors");
  json_t *files = json_object();
  td_code code = list_paths(shards, arena, folder, files, error);
  json_decref(files);
  return code;
}

void td_shards_close(td_shards *shards) {
  json_decref(shards->index);
  json_decref(shards->positions);
}

size_t td_shards_place(td_shards *shards, const char *name, size_t end) {
  const json_t *earlier = json_object_get(shards->positions, name);
  if (earlier) return (size_t)json_integer_value(earlier);
  json_object_set_new(shards->positions, name, json_integer((json_int_t)end));
  return end;
}

td_code td_shards_check_complete(const td_shards *shards, td_error *error) {
  const char *tensor;
  json_t *file;
  json_object_foreach(shards->weight_map, tensor, file) {
    if (!json_object_get(shards->positions, tensor))
      return td_fail(error, TD_INVALID_ARGUMENT, "the index puts %s in %s, which does not have it",
                     td_quote(tensor).text, td_quote(json_string_value(file)).text);
  }
  return TD_OK;
}
