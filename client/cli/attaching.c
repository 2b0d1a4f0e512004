#include "client/cli/attaching.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/attachment.h"
#include "client/cli/hub_cache.h"
#include "client/cli/model_folder.h"
#include "client/cli/paths.h"

#define BLOBS "blobs/"

// Weights in any format, their indexes, and a trainer's pickles.
static const char *const weights_patterns[] = {
    "*.safetensors", "*.bin",   "*.pt",      "*.pth",  "*.ckpt",      "*.pkl",
    "*.h5",          "*.keras", "*.msgpack", "*.onnx", "*.ot",        "*.gguf",
    "*.tflite",      "*.npz",   "*.npy",     "*.pb",   "*.onnx_data", "*.index.*json"};

// What a loader reads, and a model's card and licence. Any other file may be private, as id_rsa is.
static const char *const model_patterns[] = {
    "*.json",  "*.yaml",          "*.yml",      "*.txt", "*.jinja", "*.py",        "*.safetensors",
    "*.model", "*.model.v[0-9]*", "*.tiktoken", "*.spm", "*.codes", "*.tokenizer", "*.vocab",
    "*.md",    "LICEN[CS]E*",     "NOTICE*"};

// Such as hf_token.txt and credentials.json, but not added_tokens.json.
static const char *const secret_patterns[] = {"*secret*", "*credential*", "*passw*",
                                              "*token.*", "*key.*",       "*keys.*"};

struct attaching {
  const td_cli *cli;
  td_files *files;
  const char *folder;
  char boundary[PATH_MAX];  // No link may lead out of this folder,
  const char *shared_blobs; // except into this one, unless it is NULL.
  uint64_t size;            // Of the files so far.
  size_t packed_size;
  td_bytes content;
};

static bool matches_any(const char *name, const char *const *patterns, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (fnmatch(patterns[i], name, FNM_CASEFOLD) == 0) return true;
  }
  return false;
}

// The weights in a subfolder belong to a small module, and are a file like any other.
static bool is_of_weights(const char *name) {
  if (strchr(name, '/') && td_ends_with(name, ".safetensors")) return false;
  return matches_any(name, weights_patterns, TD_COUNT_OF(weights_patterns));
}

// transformers reads the first kind, and sentence-transformers has modules such as 1_Pooling. Other
// subfolders have checkpoints, logs and exports.
static bool is_wanted_subfolder(const char *name) {
  size_t digits = strspn(name, "0123456789");
  return strcmp(name, "additional_chat_templates") == 0 ||
         (digits > 0 && name[digits] == '_' && !strchr(name, '/'));
}

// `folder` ends with a slash. A hidden file, such as .git/config, may hold a password.
static bool is_visible_in(const char *folder, const char *real_path) {
  return folder && td_starts_with(real_path, folder) &&
         !strstr(real_path + strlen(folder) - 1, "/.");
}

// Returns NULL if there is none.
static const char *reason_to_leave_out(const struct attaching *self, const char *name,
                                       const char *path) {
  char real[PATH_MAX];
  if (!realpath(path, real) ||
      !(is_visible_in(self->boundary, real) || is_visible_in(self->shared_blobs, real)))
    return "it is a link that leads out of the folder, or to a hidden file";
  if (td_attachment_check_path(name, NULL)) return "its name cannot be printed";
  if (!matches_any(name, model_patterns, TD_COUNT_OF(model_patterns)))
    return "it is of no kind that a model's loader reads";
  if (matches_any(name, secret_patterns, TD_COUNT_OF(secret_patterns)))
    return "its name suggests a secret";
  return NULL;
}

static td_code fail_too_large(td_error *error) {
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "with it, the files beside the weights have more than %s, or %s when packed; move "
                 "some away, or give --no-files",
                 td_format_size(TD_MAX_ATTACHED_SIZE).text,
                 td_format_size(TD_MAX_METADATA_SIZE).text);
}

static td_code attach(struct attaching *self, const char *name, const td_span *content,
                      td_error *error) {
  td_metadata entry;
  TD_TRY(td_attachment_pack(name, content, &self->files->arena, &entry, error));
  self->packed_size += strlen(entry.key) + strlen(entry.value);
  if (self->packed_size > TD_MAX_METADATA_SIZE) return fail_too_large(error);
  return td_files_set_metadata(self->files, entry, error);
}

static td_code attach_file(struct attaching *self, const char *name, const char *path,
                           uint64_t size, td_error *error) {
  self->size = td_add(self->size, size);
  if (self->size > TD_MAX_ATTACHED_SIZE) return fail_too_large(error);
  TD_TRY(td_bytes_reserve(&self->content, size + 1, error));
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) return td_fail_errno(error, errno, "cannot open");
  td_span content = {self->content.data, 0};
  td_code code = td_read_fully(fd, 0, self->content.data, size, &content.size, error);
  td_close(fd);
  TD_TRY(code);
  if (td_recognize(content) == TD_FOREIGN_LFS_POINTER)
    td_cli_warn(self->cli, "%s is %s", td_quote(name).text,
                td_foreign_text(TD_FOREIGN_LFS_POINTER));
  return attach(self, name, &content, error);
}

static td_code attach_subfolder(struct attaching *self, const char *subfolder, td_error *error);

// `name` is relative to the model's folder.
// NOLINTNEXTLINE(misc-no-recursion): a subfolder's own subfolders are not entered.
static td_code consider(struct attaching *self, const char *name, td_error *error) {
  const char *path = td_join_path(&self->files->arena, self->folder, name, error);
  if (!path) return TD_RESOURCE_EXHAUSTED;
  if (is_of_weights(name) || td_files_has_path(self->files, path)) return TD_OK;
  struct stat status = {0};
  bool is_broken_link = stat(path, &status) != 0;
  td_code code =
      is_broken_link && errno != ENOENT ? td_fail_errno(error, errno, "cannot open") : TD_OK;
  if (S_ISDIR(status.st_mode))
    return is_wanted_subfolder(name) ? attach_subfolder(self, name, error) : TD_OK;
  if (code == TD_OK && (is_broken_link || S_ISREG(status.st_mode))) {
    const char *reason = reason_to_leave_out(self, name, path);
    if (reason)
      td_cli_warn(self->cli, "%s was left out, since %s", td_quote(name).text, reason);
    else
      code = attach_file(self, name, path, (uint64_t)status.st_size, error);
  }
  return code ? td_wrap(error, code, "%s", td_quote(name).text) : TD_OK;
}

static int is_visible(const struct dirent *entry) {
  return entry->d_name[0] != '.';
}

// NOLINTNEXTLINE(misc-no-recursion): as for consider.
static td_code attach_subfolder(struct attaching *self, const char *subfolder, td_error *error) {
  td_arena *arena = &self->files->arena;
  const char *path = td_join_path(arena, self->folder, subfolder, error);
  if (!path) return TD_RESOURCE_EXHAUSTED;
  struct dirent **entries;
  int count = scandir(path, &entries, is_visible, alphasort);
  if (count < 0) return td_fail_on_path("list", path, error);
  td_code code = TD_OK;
  for (int i = 0; i < count; i++) {
    if (code == TD_OK) {
      const char *name = td_join_path(arena, subfolder, entries[i]->d_name, error);
      code = name ? consider(self, name, error) : TD_RESOURCE_EXHAUSTED;
    }
    free(entries[i]);
  }
  free((void *)entries);
  return code;
}

// The tensors come back as one file, so the index that a configuration asks for names only that.
static td_code attach_index(struct attaching *self, const td_weights_names *names,
                            td_error *error) {
  td_contents contents = td_files_contents(self->files);
  json_t *weight_map = json_object();
  for (size_t i = 0; i < contents.count; i++)
    json_object_set_new(weight_map, contents.tensors[i].name, json_string(names->merged));
  json_t *index = json_pack("{s:{}, s:o}", "metadata", "weight_map", weight_map);
  char *text = json_dumps(index, JSON_COMPACT);
  td_span content = td_span_of(text);
  td_code code = attach(self, names->configured_index, &content, error);
  free(text);
  json_decref(index);
  return code;
}

// Each file of a snapshot in Hugging Face's cache is a link to a blob of its repository, or to one
// that the cache's repositories share. The cache may be any folder, so the rest of it is private.
static td_code find_boundary(struct attaching *self, td_error *error) {
  char *boundary = self->boundary;
  if (!realpath(self->folder, boundary)) return td_fail_errno(error, errno, "cannot open");
  td_span repository = td_cached_repository(boundary);
  size_t size = td_min(strlen(boundary), PATH_MAX - 2);
  if (repository.size) {
    size_t cache_size = (size_t)((const char *)repository.data - boundary);
    char *blobs = td_arena_allocate(&self->files->arena, cache_size + sizeof BLOBS, 1, error);
    if (!blobs) return TD_RESOURCE_EXHAUSTED;
    stpcpy(mempcpy(blobs, boundary, cache_size), BLOBS);
    self->shared_blobs = blobs;
    size = cache_size + repository.size;
  }
  memcpy(boundary + (size > 1 ? size : 0), "/", sizeof "/");
  return TD_OK;
}

static td_code attach_all(struct attaching *self, td_error *error) {
  td_weights_names names;
  TD_TRY(td_find_weights(&self->files->arena, self->folder, &names, error));
  if (!names.merged) return TD_OK;
  td_drop_attachments(self->files);
  TD_TRY(find_boundary(self, error));
  TD_TRY(attach_subfolder(self, "", error));
  if (names.configured_index) TD_TRY(attach_index(self, &names, error));
  return attach(self, names.merged, NULL, error);
}

td_code td_attach_folder(const td_cli *cli, td_files *files, const char *folder, td_error *error) {
  struct attaching self = {.cli = cli, .files = files, .folder = folder};
  td_code code = attach_all(&self, error);
  td_bytes_fini(&self.content);
  return code ? td_wrap(error, code, "%s", td_quote(folder).text) : TD_OK;
}

void td_drop_attachments(td_files *files) {
  td_metadata *entries = (td_metadata *)files->metadata.data;
  size_t kept = 0;
  for (size_t i = 0; i < td_files_contents(files).metadata_count; i++) {
    if (!td_attachment_parse(entries[i], &(td_attachment){0})) entries[kept++] = entries[i];
  }
  files->metadata.size = kept * sizeof *entries;
}
