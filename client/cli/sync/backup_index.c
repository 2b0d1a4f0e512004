#include "client/cli/sync/backup_index.h"

#include <jansson.h>
#include <stdio.h>

#include "base/file.h"
#include "base/limits.h"
#include "client/cli/output.h"
#include "format/foreign.h"
#include "tensor/names.h"

enum { FORMAT = 1 };

static td_code fail_damaged(const char *cause, td_error *error) {
  return td_fail(error, TD_DATA_LOSS, "it is damaged: %s", td_quote(cause).text);
}

static td_code parse_version(json_t *entry, td_arena *arena, td_sync_version *out_version,
                             td_error *error) {
  json_int_t number;
  json_int_t keep;
  json_int_t expires;
  int is_evictable = false;
  const char *content;
  const char *device;
  json_error_t problem;
  if (json_unpack_ex(entry, &problem, 0, "{s:I, s:s, s:s, s:I, s:I, s?b}", "version", &number,
                     "content", &content, "device", &device, "keep", &keep, "expires", &expires,
                     "evictable", &is_evictable))
    return fail_damaged(problem.text, error);
  if (number < 1 || keep < 1 || keep > TD_MAX_KEEP || expires < 0 ||
      !td_starts_with_content_id(content) || content[TD_CONTENT_ID_SIZE])
    return td_fail(error, TD_DATA_LOSS, "it is damaged: a version has an impossible value");
  *out_version = (td_sync_version){.number = (uint64_t)number,
                                   .device = td_arena_copy(arena, device, strlen(device), error),
                                   .keep = (uint64_t)keep,
                                   .expires = (uint64_t)expires,
                                   .is_evictable = is_evictable};
  memcpy(out_version->content.text, content, TD_CONTENT_ID_SIZE);
  return out_version->device ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code parse(const json_t *root, td_arena *arena, const char **out_name,
                     td_sync_history *out_history, td_error *error) {
  json_int_t format = json_integer_value(json_object_get(root, "format"));
  if (format > FORMAT)
    return td_fail(error, TD_UNIMPLEMENTED, "it has format %lld, which needs a newer tensorctl",
                   format);
  const char *name = json_string_value(json_object_get(root, "name"));
  const json_t *entries = json_object_get(root, "versions");
  size_t count = json_array_size(entries);
  if (format != FORMAT || td_check_bundle_name(name, NULL) || count == 0 || count > TD_MAX_KEEP)
    return td_fail(error, TD_DATA_LOSS, "it is damaged: it lacks its format, name or versions");
  *out_name = td_arena_copy(arena, name, strlen(name), error);
  td_sync_version *versions = td_arena_allocate(arena, count, sizeof *versions, error);
  if (!*out_name || !versions) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < count; i++)
    TD_TRY(parse_version(json_array_get(entries, i), arena, &versions[i], error));
  *out_history = (td_sync_history){versions, count};
  return TD_OK;
}

td_code td_backup_index_read(const char *path, td_arena *arena, const char **out_name,
                             td_sync_history *out_history, td_error *error) {
  FILE *file = fopen(path, "re");
  if (!file) return td_fail_errno(error, errno, "cannot open");
  json_error_t problem;
  json_t *root = json_loadf(file, JSON_REJECT_DUPLICATES, &problem);
  td_code code = root           ? parse(root, arena, out_name, out_history, error)
                 : ferror(file) ? td_fail_errno(error, errno, "cannot read")
                                : fail_damaged(problem.text, error);
  code = td_blame_lfs_pointer(fileno(file), code, error);
  json_decref(root);
  fclose(file);
  return code;
}

static json_t *index_json(const char *name, td_sync_history history) {
  json_t *entries = json_array();
  for (size_t i = 0; i < history.count; i++) {
    const td_sync_version *version = &history.versions[i];
    json_array_append_new(
        entries, json_pack("{s:I, s:s, s:s, s:I, s:I, s:b}", "version", (json_int_t)version->number,
                           "content", version->content.text, "device", version->device, "keep",
                           (json_int_t)version->keep, "expires", (json_int_t)version->expires,
                           "evictable", version->is_evictable));
  }
  return json_pack("{s:i, s:s, s:o}", "format", FORMAT, "name", name, "versions", entries);
}

static td_code write_json(int fd, const json_t *root, td_error *error) {
  char *text = json_dumps(root, JSON_INDENT(2));
  if (!text) return td_fail(error, TD_INTERNAL, "the history cannot be written as JSON");
  size_t size = strlen(text);
  text[size] = '\n';
  td_code code = td_write_fully(fd, 0, text, size + 1, error);
  free(text);
  return code;
}

td_code td_backup_index_write(const char *path, const char *name, td_sync_history history,
                              td_error *error) {
  json_t *root = index_json(name, history);
  td_output_file output;
  td_code code = td_output_file_open_exactly(&output, path, error);
  if (code == TD_OK) code = write_json(output.fd, root, error);
  if (code == TD_OK) code = td_output_file_commit(&output, error);
  td_output_file_close(&output);
  json_decref(root);
  return code;
}
