#include "client/cli/files.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"
#include "client/cli/checkpoint_path.h"
#include "client/cli/model_folder.h"
#include "client/cli/pairing.h"
#include "client/cli/paths.h"
#include "client/cli/shards.h"
#include "client/cli/ties.h"
#include "format/checkpoint/contents.h"
#include "format/reader.h"

struct file {
  const char *path;
  int fd;
  bool is_stream;
  td_reader *reader;
  td_checkpoint_reader *checkpoint; // For a checkpoint, in place of `fd` and `reader`.
};

struct origin {
  size_t file;
  size_t index;
  td_extent copy; // In the scratch file, if it has an input.
};

static bool is_stdin(const char *path) {
  return strcmp(path, "-") == 0;
}

static td_code blame_file(const char *path, td_code code, td_error *error) {
  return td_wrap(error, code, "%s", is_stdin(path) ? "standard input" : td_quote(path).text);
}

const char *td_bundle_stem(td_arena *arena, const char *path, td_error *error) {
  char resolved[PATH_MAX];
  bool is_folder = td_is_folder(path) && realpath(path, resolved);
  if (is_folder) path = resolved;
  const char *slash = strrchr(path, '/');
  const char *name = slash ? slash + 1 : path;
  const char *end = strstr(name, TD_INDEX_SUFFIX);
  if (!end) end = strrchr(name, '.');
  bool is_whole = is_folder || !end || end == name || td_is_checkpoint_prefix(path);
  return td_arena_copy(arena, name, is_whole ? strlen(name) : (size_t)(end - name), error);
}

td_contents td_files_contents(const td_files *files) {
  return (td_contents){(const td_view *)files->tensors.data, files->tensors.size / sizeof(td_view),
                       (const td_metadata *)files->metadata.data,
                       files->metadata.size / sizeof(td_metadata)};
}

static const char *qualify_key(td_arena *arena, const char *path, const char *key,
                               td_error *error) {
  const char *stem = td_bundle_stem(arena, path, error);
  return stem ? td_join_path(arena, stem, key, error) : NULL;
}

// Looks among the first `count` entries, and returns NULL if none has the key.
static const char *find_metadata(const td_files *files, size_t count, const char *key) {
  const td_metadata *entries = td_files_contents(files).metadata;
  for (size_t i = 0; i < count; i++) {
    if (strcmp(entries[i].key, key) == 0) return entries[i].value;
  }
  return NULL;
}

static td_code add_metadata(td_files *files, const char *path, const td_contents *contents,
                            td_error *error) {
  size_t earlier = td_files_contents(files).metadata_count;
  for (size_t i = 0; i < contents->metadata_count; i++) {
    td_metadata entry = contents->metadata[i];
    const char *kept;
    while ((kept = find_metadata(files, earlier, entry.key)) && strcmp(kept, entry.value) != 0) {
      entry.key = qualify_key(&files->arena, path, entry.key, error);
      if (!entry.key) return TD_RESOURCE_EXHAUSTED;
    }
    if (!kept) TD_TRY(td_bytes_append(&files->metadata, &entry, sizeof entry, error));
  }
  return TD_OK;
}

td_code td_files_set_metadata(td_files *files, td_metadata entry, td_error *error) {
  td_metadata *entries = (td_metadata *)files->metadata.data;
  for (size_t i = 0; i < td_files_contents(files).metadata_count; i++) {
    if (strcmp(entries[i].key, entry.key) != 0) continue;
    entries[i] = entry;
    return TD_OK;
  }
  return td_bytes_append(&files->metadata, &entry, sizeof entry, error);
}

bool td_files_has_path(const td_files *files, const char *path) {
  const struct file *opened = (const struct file *)files->opened.data;
  for (size_t i = 0; i < files->opened.size / sizeof *opened; i++) {
    if (strcmp(opened[i].path, path) == 0) return true;
  }
  return false;
}

static td_code begin_file(td_files *files, const char *path, struct file **out_file,
                          td_error *error) {
  TD_TRY(td_bytes_append(&files->opened, &(struct file){.path = path, .fd = -1},
                         sizeof(struct file), error));
  *out_file = (struct file *)(files->opened.data + files->opened.size) - 1;
  return TD_OK;
}

// The tensor is number `index` of the last file that was begun. `shards` may be NULL.
static td_code add_tensor(td_files *files, const td_view *view, size_t index, td_shards *shards,
                          td_error *error) {
  struct origin origin = {.file = files->opened.size / sizeof(struct file) - 1, .index = index};
  size_t end = td_files_contents(files).count;
  size_t position = shards ? td_shards_place(shards, view->name, end) : end;
  if (position < end) {
    ((td_view *)files->tensors.data)[position] = *view;
    ((struct origin *)files->origins.data)[position] = origin;
    return TD_OK;
  }
  TD_TRY(td_bytes_append(&files->tensors, view, sizeof *view, error));
  return td_bytes_append(&files->origins, &origin, sizeof origin, error);
}

static td_code add_file(td_files *files, const char *path, bool is_alone, td_shards *shards,
                        td_error *error) {
  struct file *added;
  TD_TRY(begin_file(files, path, &added, error));
  if (is_stdin(path) && isatty(STDIN_FILENO))
    return td_fail(error, TD_INVALID_ARGUMENT, "it is a terminal; pipe a file into it");
  added->fd = is_stdin(path) ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
  if (added->fd < 0) return td_fail_errno(error, errno, "cannot open");
  struct stat status;
  added->is_stream = fstat(added->fd, &status) != 0 || !S_ISREG(status.st_mode);
  files->has_stream |= added->is_stream;
  TD_TRY(td_reader_open(added->fd, &added->reader, error));

  td_contents contents = td_reader_contents(added->reader);
  for (size_t i = 0; i < contents.count; i++) {
    td_view view = contents.tensors[i];
    if (!is_alone && td_is_empty(view.name))
      view.name = contents.count == 1 ? td_bundle_stem(&files->arena, path, error)
                                      : td_tensor_key(&files->arena, &contents, i, error);
    if (!view.name) return TD_RESOURCE_EXHAUSTED;
    TD_TRY(add_tensor(files, &view, i, shards, error));
  }
  return add_metadata(files, path, &contents, error);
}

// A pattern such as ckpt-7.* gives several files of one checkpoint.
static td_code add_checkpoint(td_files *files, const char *prefix, td_error *error) {
  files->has_checkpoint = true;
  if (td_files_has_path(files, prefix)) return TD_OK;
  struct file *added;
  TD_TRY(begin_file(files, prefix, &added, error));
  TD_TRY(td_checkpoint_reader_open(prefix, &added->checkpoint, error));
  td_contents contents = td_checkpoint_reader_contents(added->checkpoint);
  for (size_t i = 0; i < contents.count; i++)
    TD_TRY(add_tensor(files, &contents.tensors[i], i, NULL, error));
  return TD_OK;
}

static td_code add_shards(td_files *files, td_shards *shards, td_error *error) {
  for (size_t i = 0; i < shards->count; i++) {
    td_code code = add_file(files, shards->paths[i], false, shards, error);
    if (code) return blame_file(shards->paths[i], code, error);
  }
  return td_shards_check_complete(shards, error);
}

static td_code add_index(td_files *files, const char *path, const char *folder, td_error *error) {
  td_shards shards;
  td_code code = td_shards_open(&shards, &files->arena, path, folder, error);
  if (code == TD_OK) code = add_shards(files, &shards, error);
  td_shards_close(&shards);
  return code;
}

static td_code add_folder(td_files *files, const char *folder, bool is_alone, td_error *error) {
  td_weights_names names;
  TD_TRY(td_find_weights(&files->arena, folder, &names, error));
  const char *name = names.found;
  const char *path = td_join_path(&files->arena, folder, name, error);
  if (!path) return TD_RESOURCE_EXHAUSTED;
  td_code code = td_ends_with(name, ".json") ? add_index(files, path, folder, error)
                                             : add_file(files, path, is_alone, NULL, error);
  return code ? blame_file(name, code, error) : TD_OK;
}

static td_code add_operand(td_files *files, const char *path, bool is_alone, td_error *error) {
  const char *prefix;
  TD_TRY(td_find_checkpoint(&files->arena, path, &prefix, error));
  if (prefix) return add_checkpoint(files, prefix, error);
  if (td_is_folder(path)) return add_folder(files, path, is_alone, error);
  if (is_stdin(path) || !td_is_index(path)) return add_file(files, path, is_alone, NULL, error);
  const char *slash = strrchr(path, '/');
  const char *folder =
      td_arena_copy(&files->arena, path, slash ? (size_t)(slash - path) + 1 : 0, error);
  return folder ? add_index(files, path, folder, error) : TD_RESOURCE_EXHAUSTED;
}

td_code td_files_open(td_files *files, const char *const *paths, size_t count, td_error *error) {
  td_raise_file_limit(); // All the files stay open.
  for (size_t i = 0; i < count; i++) {
    td_code code = add_operand(files, paths[i], count == 1, error);
    if (code) return blame_file(paths[i], code, error);
  }
  return td_files_restore_ties(files, error);
}

void td_files_fini(td_files *files) {
  for (size_t i = 0; i < files->opened.size / sizeof(struct file); i++) {
    const struct file *opened = (const struct file *)files->opened.data + i;
    td_reader_close(opened->reader);
    td_checkpoint_reader_close(opened->checkpoint);
    td_close(opened->fd);
  }
  td_input_fini(&files->scratch);
  td_bytes_fini(&files->opened);
  td_bytes_fini(&files->tensors);
  td_bytes_fini(&files->origins);
  td_bytes_fini(&files->metadata);
  td_arena_fini(&files->arena);
}

static struct origin *origin_of(const td_files *files, size_t index) {
  return (struct origin *)files->origins.data + index;
}

static const struct file *file_of(const td_files *files, size_t index) {
  return (const struct file *)files->opened.data + origin_of(files, index)->file;
}

void td_files_drop_tensors(td_files *files, const bool *is_dropped) {
  td_view *views = (td_view *)files->tensors.data;
  size_t kept = 0;
  for (size_t i = 0; i < td_files_contents(files).count; i++) {
    if (is_dropped[i]) continue;
    views[kept] = views[i];
    *origin_of(files, kept++) = *origin_of(files, i);
  }
  files->tensors.size = kept * sizeof(td_view);
  files->origins.size = kept * sizeof(struct origin);
}

td_code td_files_read(td_files *files, size_t index, uint64_t offset, void *data, size_t size,
                      td_error *error) {
  struct origin from = *origin_of(files, index);
  if (from.copy.input)
    return td_input_read(from.copy.input, from.copy.offset + offset, data, size, error);
  const struct file *opened = file_of(files, index);
  td_code code =
      opened->checkpoint
          ? td_checkpoint_reader_read(opened->checkpoint, from.index, offset, data, size, error)
          : td_reader_read(opened->reader, from.index, offset, data, size, error);
  return code ? blame_file(opened->path, code, error) : TD_OK;
}

static td_code copy_to_scratch(td_files *files, size_t index, td_error *error) {
  uint64_t size = td_files_contents(files).tensors[index].size;
  td_extent copy;
  TD_TRY(td_scratch_extend(&files->scratch, size, &copy, error));
  uint8_t piece[128 << 10];
  for (uint64_t done = 0, taken; done < size; done += taken) {
    taken = td_min(size - done, sizeof piece);
    TD_TRY(td_files_read(files, index, done, piece, taken, error));
    td_code code = td_write_fully(copy.input->fd, copy.offset + done, piece, taken, error);
    if (code) return td_wrap(error, code, "a scratch file in $TMPDIR or /var/tmp");
  }
  origin_of(files, index)->copy = copy;
  return TD_OK;
}

td_code td_files_make_seekable(td_files *files, td_error *error) {
  for (size_t i = 0; files->has_stream && i < td_files_contents(files).count; i++) {
    if (file_of(files, i)->is_stream) TD_TRY(copy_to_scratch(files, i, error));
  }
  files->has_stream = false;
  return TD_OK;
}

// Leaves `data` NULL if the tensor cannot be mapped where it is.
static td_code map_in_place(const td_files *files, size_t index, td_view *view, td_error *error) {
  const struct file *opened = file_of(files, index);
  view->data = view->size == 0 ? "" : NULL;
  if (view->data || opened->checkpoint) return TD_OK;
  td_code code = td_reader_map(opened->reader, origin_of(files, index)->index, &view->data, error);
  return code ? blame_file(opened->path, code, error) : TD_OK;
}

td_code td_files_map(td_files *files, td_error *error) {
  td_view *views = (td_view *)files->tensors.data;
  size_t count = td_files_contents(files).count;
  for (size_t i = 0; i < count; i++) {
    TD_TRY(map_in_place(files, i, &views[i], error));
    if (!views[i].data) TD_TRY(copy_to_scratch(files, i, error));
  }
  for (size_t i = 0; i < count; i++) {
    if (views[i].data) continue;
    const uint8_t *scratch;
    TD_TRY(td_input_map(&files->scratch, &scratch, error));
    views[i].data = scratch + origin_of(files, i)->copy.offset;
  }
  return TD_OK;
}
