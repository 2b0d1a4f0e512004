// Merging checkpoints: their data files are renamed, and one index is written for them all.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/checkpoint_files.h"

// Where one of the merged checkpoint's data files comes from.
struct origin {
  const char *prefix;
  uint64_t file;
  uint64_t count;
  uint64_t size;
};

struct merging {
  const td_merge *merge;
  td_error *error;
  td_arena arena;
  td_bytes entries; // An array.
  td_bytes origins; // Another.
  td_bytes table;
  int folder;
  td_draft index;
};

static size_t file_count(const struct merging *self) {
  return self->origins.size / sizeof(struct origin);
}

static const struct origin *origin_of(const struct merging *self, uint64_t file) {
  return (const struct origin *)self->origins.data + file;
}

// TensorFlow does not sync the parts that it writes.
static td_code add_file(struct merging *self, td_prefix prefix, uint64_t file, uint64_t count) {
  if (file_count(self) == TD_MAX_DATA_FILES)
    return td_fail(self->error, TD_RESOURCE_EXHAUSTED, "there are more than %d data files",
                   TD_MAX_DATA_FILES);
  struct origin origin = {.prefix = prefix.path, .file = file, .count = count};
  int fd;
  TD_TRY(td_data_open(prefix, file, count, &fd, &origin.size, self->error));
  td_code code = td_sync(fd, self->error);
  close(fd);
  return code ? code : td_bytes_append(&self->origins, &origin, sizeof origin, self->error);
}

static td_code add_part(struct merging *self, td_prefix prefix, const td_index *index) {
  size_t first = file_count(self);
  for (uint64_t i = 0; i < index->file_count; i++)
    TD_TRY(add_file(self, prefix, i, index->file_count));
  for (size_t i = 0; i < index->count; i++) {
    td_entry entry;
    TD_TRY(td_entry_decode(index, &index->rows[i], &entry, self->error));
    if (entry.slice_count == 0)
      TD_TRY(td_entry_check_fits(&entry, origin_of(self, first + entry.file)->size, self->error));
    entry.file += first;
    TD_TRY(td_bytes_append(&self->entries, &entry, sizeof entry, self->error));
  }
  return TD_OK;
}

static td_code add_parts(struct merging *self, const td_effort *effort) {
  const td_merge *merge = self->merge;
  size_t found = 0;
  for (size_t i = 0; i < merge->count; i++) {
    td_prefix prefix = {merge->target.root, merge->parts[i]};
    td_index index;
    TD_TRY(td_effort_check(effort, self->error));
    td_code code = td_index_read(prefix, &self->arena, &index, self->error);
    if (code == TD_NOT_FOUND && merge->allows_missing) continue;
    if (code == TD_NOT_FOUND)
      return td_wrap(self->error, code, "a part is missing (all tasks must share one file system)");
    TD_TRY(code);
    code = add_part(self, prefix, &index);
    if (code) return td_wrap(self->error, code, "%s", td_quote(prefix.path).text);
    found++;
  }
  return found ? TD_OK : td_fail(self->error, TD_INVALID_ARGUMENT, "there is no part to merge");
}

static td_code move_file(const struct merging *self, uint64_t file, bool goes_back,
                         td_error *error) {
  const struct origin *origin = origin_of(self, file);
  td_prefix target = self->merge->target;
  td_path paths[2];
  int folders[2] = {-1, self->folder};
  TD_TRY(td_data_path(origin->prefix, origin->file, origin->count, &paths[0], error));
  TD_TRY(td_data_path(target.path, file, file_count(self), &paths[1], error));
  TD_TRY(td_confined_open_parent(target.root, paths[0].text, false, &folders[0], error));
  int status = renameat(folders[goes_back], td_path_leaf(paths[goes_back].text),
                        folders[!goes_back], td_path_leaf(paths[!goes_back].text));
  int errnum = errno;
  close(folders[0]);
  if (status == 0) return TD_OK;
  return td_fail_errno(error, errnum, "cannot move %s", td_quote(paths[0].text).text);
}

static td_code publish(struct merging *self, const td_path *index) {
  td_code code = TD_OK;
  size_t moved = 0;
  while (moved < file_count(self) && !(code = move_file(self, moved, false, self->error)))
    moved++;
  if (code == TD_OK) code = td_draft_publish(&self->index, index, self->error);
  if (code == TD_OK) return td_sync(self->folder, self->error);
  while (moved-- > 0)
    move_file(self, moved, true, NULL);
  return code;
}

static bool is_same_folder(int a, int b) {
  struct stat first;
  struct stat second;
  return fstat(a, &first) != 0 || fstat(b, &second) != 0 ||
         (first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

// The merge has happened, so a failure here is none of its. A part may be the target itself.
static void remove_index(const struct merging *self, const char *part, const td_path *merged) {
  td_path path;
  int folder;
  if (td_index_path(part, &path, NULL) ||
      td_confined_open_parent(self->merge->target.root, path.text, false, &folder, NULL))
    return;
  const char *name = td_path_leaf(path.text);
  if (strcmp(name, td_path_leaf(merged->text)) != 0 || !is_same_folder(folder, self->folder))
    unlinkat(folder, name, 0);
  close(folder);
}

static td_code merge_parts(struct merging *self, const td_effort *effort) {
  const td_merge *merge = self->merge;
  td_error *error = self->error;
  td_path index;
  TD_TRY(td_index_path(merge->target.path, &index, error));
  TD_TRY(add_parts(self, effort));
  TD_TRY(td_index_encode((td_entry *)self->entries.data, self->entries.size / sizeof(td_entry),
                         file_count(self), &self->arena, &self->table, error));
  TD_TRY(td_confined_open_parent(merge->target.root, index.text, true, &self->folder, error));
  TD_TRY(td_draft_index(&self->index, self->folder, td_bytes_span(&self->table), error));
  TD_TRY(publish(self, &index));
  for (size_t i = 0; i < merge->count; i++) {
    remove_index(self, merge->parts[i], &index);
    if (merge->removes_folders) td_confined_remove_parent(merge->target.root, merge->parts[i]);
  }
  return TD_OK;
}

td_code td_checkpoint_merge(const td_merge *merge, const td_effort *effort, td_error *error) {
  td_bytes empty = {.allocator = effort->allocator};
  struct merging self = {merge, error,       {.allocator = effort->allocator}, empty, empty,
                         empty, .folder = -1};
  td_code code = merge_parts(&self, effort);
  td_draft_fini(&self.index);
  td_close(self.folder);
  td_bytes_fini(&self.entries);
  td_bytes_fini(&self.origins);
  td_bytes_fini(&self.table);
  td_arena_fini(&self.arena);
  return code;
}
