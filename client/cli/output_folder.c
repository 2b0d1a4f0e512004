#include "client/cli/output_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "client/cli/attachment.h"
#include "client/cli/model_folder.h"
#include "client/cli/paths.h"

static td_code blame_file(const char *name, td_code code, td_error *error) {
  return code ? td_wrap(error, code, "the bundle's file %s", td_quote(name).text) : TD_OK;
}

// Where no attachment says which file has the tensors, it is the one that a loader looks for.
static td_code check_attachments(td_output_folder *self, td_error *error) {
  const char *usual = "model.safetensors";
  uint64_t room = TD_MAX_ATTACHED_SIZE;
  for (size_t i = 0; i < self->info->metadata_count; i++) {
    td_attachment file;
    if (!td_attachment_parse(self->info->metadata[i], &file)) continue;
    TD_TRY(blame_file(file.path, td_attachment_check_path(file.path, error), error));
    if (!file.packed) {
      self->weights = file.path;
      continue;
    }
    TD_TRY(blame_file(file.path, td_attachment_unpack(file, -1, &room, error), error));
    if (strcmp(file.path, "adapter_config.json") == 0) usual = "adapter_model.safetensors";
    self->file_count++;
  }
  if (!self->weights) self->weights = usual;
  for (size_t i = 0; i < self->info->metadata_count; i++) {
    td_attachment file;
    if (td_attachment_parse(self->info->metadata[i], &file) && file.packed &&
        strcmp(file.path, self->weights) == 0)
      return blame_file(file.path,
                        td_fail(error, TD_INVALID_ARGUMENT, "the tensors need that name"), error);
  }
  return TD_OK;
}

// transformers 4 refuses a file that has metadata but no format.
static td_code choose_metadata(td_arena *arena, td_contents *contents, td_error *error) {
  td_metadata *kept = td_arena_allocate(arena, contents->metadata_count + 1, sizeof *kept, error);
  if (!kept) return TD_RESOURCE_EXHAUSTED;
  size_t count = 0;
  bool has_format = false;
  for (size_t i = 0; i < contents->metadata_count; i++) {
    td_metadata entry = contents->metadata[i];
    has_format |= strcmp(entry.key, "format") == 0;
    if (!td_attachment_parse(entry, &(td_attachment){0})) kept[count++] = entry;
  }
  if (count > 0 && !has_format) kept[count++] = (td_metadata){"format", "pt"};
  contents->metadata = kept;
  contents->metadata_count = count;
  return TD_OK;
}

// Makes a folder unless it exists, and syncs its entry. With O_NOFOLLOW it refuses a link.
static td_code make_folder(const char *path, int flags, bool *out_is_new, td_error *error) {
  *out_is_new = mkdir(path, 0777) == 0;
  if (!*out_is_new && errno != EEXIST) return td_fail_on_path("create", path, error);
  int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC | flags);
  bool is_made = fd >= 0 && (!*out_is_new || td_sync_parent(fd) == 0);
  td_code code = is_made ? TD_OK : td_fail_on_path("use the folder", path, error);
  td_close(fd);
  return code;
}

// The sender has chosen the name, so no link inside the folder is followed.
static td_code open_inside(const td_output_folder *self, td_arena *arena, const char *name,
                           td_output_file *out_file, td_error *error) {
  char *path = (char *)td_join_path(arena, self->path, name, error);
  if (!path) return TD_RESOURCE_EXHAUSTED;
  for (char *slash = path + strlen(path) - strlen(name); (slash = strchr(slash, '/')); slash++) {
    *slash = '\0';
    TD_TRY(make_folder(path, O_NOFOLLOW, &(bool){false}, error));
    *slash = '/';
  }
  return td_output_file_open_exactly(out_file, path, error);
}

td_code td_output_folder_open(td_output_folder *folder, td_cli *cli, const td_bundle_info *info,
                              td_contents *inout_contents, td_output_file *out_file,
                              td_error *error) {
  *folder = (td_output_folder){.path = cli->output, .info = info};
  *out_file = (td_output_file){.fd = -1};
  TD_TRY(check_attachments(folder, error));
  TD_TRY(choose_metadata(&cli->arena, inout_contents, error));
  TD_TRY(make_folder(folder->path, 0, &folder->is_new, error));
  return open_inside(folder, &cli->arena, folder->weights, out_file, error);
}

static td_code write_attachment(const td_output_folder *self, td_arena *arena, td_attachment file,
                                td_error *error) {
  td_output_file output = {.fd = -1};
  td_code code = open_inside(self, arena, file.path, &output, error);
  if (code == TD_OK)
    code = td_attachment_unpack(file, output.fd, &(uint64_t){TD_MAX_ATTACHED_SIZE}, error);
  if (code == TD_OK) code = td_output_file_commit(&output, error);
  td_output_file_close(&output);
  return blame_file(file.path, code, error);
}

// What the folder had before is left there, and a loader may prefer it.
static void warn_of_other_weights(const td_output_folder *self, td_cli *cli) {
  td_weights_names names;
  td_error error;
  if (td_find_weights(&cli->arena, self->path, &names, &error))
    td_cli_warn(cli, "with the files that it had, the folder may not load: %s", error.message);
  else if (!names.configured_index && strcmp(names.found, self->weights) != 0)
    td_cli_warn(cli, "a loader would read %s, which the folder had, in place of %s",
                td_quote(names.found).text, td_quote(self->weights).text);
}

td_code td_output_folder_finish(td_output_folder *folder, td_cli *cli, td_error *error) {
  for (size_t i = 0; i < folder->info->metadata_count; i++) {
    td_attachment file;
    if (td_attachment_parse(folder->info->metadata[i], &file) && file.packed)
      TD_TRY(write_attachment(folder, &cli->arena, file, error));
  }
  if (!folder->is_new) warn_of_other_weights(folder, cli);
  return TD_OK;
}

void td_output_folder_close(td_output_folder *folder) {
  if (folder->is_new) rmdir(folder->path);
}
