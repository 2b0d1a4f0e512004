// A backup folder as the source or the destination of a sync. Each name has a subfolder, with an
// index and a file for each content. Replacing the index is the one step that changes a history.
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/confined.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/memory/allocator.h"
#include "client/cli/output.h"
#include "client/cli/sync/backup_file.h"
#include "client/cli/sync/backup_index.h"
#include "device/file/name.h"

#define MARKER "tensord-backup"
#define INDEX "history.json"
#define EXTENSION ".safetensors"

// With this much for the root, every path in a backup fits in a td_path.
enum { LONGEST_ROOT = PATH_MAX - 2 * (NAME_MAX + 1) - 1 };

struct folder {
  td_site site;
  char root[LONGEST_ROOT];
  int fd;
  int marker; // It is locked.
  td_backup_file file;
};

// The hash keeps apart the names that were cut, or that differ only in case.
static td_file_name subfolder_of(const char *name) {
  return td_file_name_make(name, td_hash(name, strlen(name), 0), "");
}

static td_path path_in(const struct folder *self, const char *subfolder, const char *leaf) {
  td_path path;
  snprintf(path.text, sizeof path.text, "%s/%.255s/%.255s", self->root, subfolder, leaf);
  return path;
}

static td_path path_of_content(const struct folder *self, const char *name,
                               const td_sync_version *version) {
  char leaf[TD_CONTENT_ID_SIZE + sizeof EXTENSION];
  snprintf(leaf, sizeof leaf, "%s" EXTENSION, version->content.text);
  return path_in(self, subfolder_of(name).text, leaf);
}

// Describing

// A subfolder with no index is left from a first copy that was interrupted. It has no history.
static td_code read_index(const struct folder *self, const char *subfolder, td_arena *arena,
                          const char **out_name, td_sync_history *out_history, td_error *error) {
  *out_history = (td_sync_history){0};
  td_code code = td_backup_index_read(path_in(self, subfolder, INDEX).text, arena, out_name,
                                      out_history, error);
  if (code == TD_OK && strcmp(subfolder_of(*out_name).text, subfolder) != 0)
    code = td_fail(error, TD_DATA_LOSS, "it is for another name, %s", td_quote(*out_name).text);
  return code && code != TD_NOT_FOUND ? td_wrap(error, code, INDEX) : TD_OK;
}

static td_code describe(td_site *site, const char *name, td_arena *arena,
                        td_sync_history *out_history, td_error *error) {
  const char *found = name;
  TD_TRY(read_index((struct folder *)site, subfolder_of(name).text, arena, &found, out_history,
                    error));
  if (strcmp(found, name) == 0) return TD_OK;
  return td_fail(error, TD_FAILED_PRECONDITION, "its subfolder is taken by %s",
                 td_quote(found).text);
}

static int may_be_subfolder(const struct dirent *entry) {
  const char *at = strchr(entry->d_name, '@');
  return at && at > entry->d_name && at[1] && !at[1 + strspn(at + 1, "0123456789")];
}

static td_code visit_subfolders(const struct folder *self, struct dirent **entries, int count,
                                const char *prefix, td_name_visitor *visit, void *context,
                                td_error *error) {
  td_file_name start = td_file_name_make(prefix, 0, "");
  start.text[strcspn(start.text, "~@")] = '\0';
  td_code code = TD_OK;
  for (int i = 0, is_wanted = true; i < count && is_wanted; i++) {
    const char *name = entries[i]->d_name;
    if (!td_starts_with(name, start.text)) continue;
    td_arena arena = {0};
    td_sync_history history;
    code = read_index(self, entries[i]->d_name, &arena, &name, &history, error);
    if (code == TD_DATA_LOSS) {
      is_wanted = visit(context, entries[i]->d_name, error);
      code = TD_OK;
    } else if (code) {
      is_wanted = false;
      td_error_prefix(error, "%s", td_quote(entries[i]->d_name).text);
    } else if (history.count > 0 && td_starts_with(name, prefix)) {
      is_wanted = visit(context, name, NULL);
    }
    td_arena_fini(&arena);
  }
  return code;
}

static td_code list(td_site *site, const char *prefix, td_name_visitor *visit, void *context,
                    td_error *error) {
  const struct folder *self = (struct folder *)site;
  struct dirent **entries;
  int count = scandir(self->root, &entries, may_be_subfolder, alphasort);
  if (count < 0) return td_fail_on_path("list", self->root, error);
  td_code code = visit_subfolders(self, entries, count, prefix, visit, context, error);
  while (count > 0)
    free(entries[--count]);
  free((void *)entries);
  return code;
}

// Reading

static td_code open_version(td_site *site, const char *name, const td_sync_version *version,
                            td_contents *out_contents, td_error *error) {
  struct folder *self = (struct folder *)site;
  TD_TRY(td_backup_file_open(&self->file, path_of_content(self, name, version).text, error));
  *out_contents = self->file.contents;
  return TD_OK;
}

static td_code read_data(td_site *site, size_t index, uint64_t offset, void *data, size_t size,
                         td_error *error) {
  return td_backup_file_read(&((struct folder *)site)->file, index, offset, data, size, error);
}

static void close_version(td_site *site) {
  td_backup_file_close(&((struct folder *)site)->file);
}

// Writing

// Fails with TD_DATA_LOSS if the version's file is missing, or is seen to be damaged.
static td_code check_file(td_site *site, const td_sync_task *task, const td_sync_version *version,
                          td_error *error) {
  if (task->cli->check) return td_sync_check(task, site, version, error);
  td_sync_reader reader;
  td_code code = td_sync_reader_open(&reader, task, site, version, error);
  td_sync_reader_close(&reader);
  return code;
}

static td_code provide_file(struct folder *self, td_sync_task *task, const td_sync_version *version,
                            td_error *error) {
  td_code code = check_file(&self->site, task, version, error);
  if (code != TD_DATA_LOSS) return code;
  td_sync_reader reader;
  code = td_sync_reader_open(&reader, task, task->source, version, error);
  if (code == TD_OK)
    code = td_backup_file_write(path_of_content(self, task->name, version).text, task->name,
                                &reader, error);
  td_sync_reader_close(&reader);
  if (code) return reader.has_failed ? code : td_site_blame(&self->site, code, error);
  task->copied_count++;
  task->copied_size += reader.size;
  return TD_OK;
}

// Whether a sync has made the file, and the history has no use for it.
static bool is_left_over(const char *leaf, td_sync_history history) {
  if (td_starts_with(leaf, TD_TEMPORARY_PREFIX)) return true;
  if (!td_starts_with_content_id(leaf) || strcmp(leaf + TD_CONTENT_ID_SIZE, EXTENSION) != 0)
    return false;
  for (size_t i = 0; i < history.count; i++) {
    if (td_starts_with(leaf, history.versions[i].content.text)) return false;
  }
  return true;
}

static td_code remove_left_overs(const char *path, td_sync_history history, td_error *error) {
  DIR *subfolder = opendir(path);
  if (!subfolder) return td_fail_on_path("list", path, error);
  td_code code = TD_OK;
  for (const struct dirent *entry; code == TD_OK && (entry = readdir(subfolder));) {
    if (is_left_over(entry->d_name, history) && unlinkat(dirfd(subfolder), entry->d_name, 0) != 0)
      code = td_fail_on_path("remove", entry->d_name, error);
  }
  closedir(subfolder);
  return code;
}

// The subfolder, and any file that an interrupted run left in it, may not have been synced.
static td_code commit(const struct folder *self, const td_sync_task *task, td_error *error) {
  td_file_name subfolder = subfolder_of(task->name);
  int fd = openat(self->fd, subfolder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  bool is_synced = fd >= 0 && td_sync_if_possible(fd) && td_sync_if_possible(self->fd);
  td_code code = is_synced ? TD_OK : td_fail_on_path("sync", subfolder.text, error);
  td_close(fd);
  TD_TRY(code);
  code = td_backup_index_write(path_in(self, subfolder.text, INDEX).text, task->name, task->wanted,
                               error);
  return code ? td_wrap(error, code, INDEX) : TD_OK;
}

static td_code write_history(td_site *site, td_sync_task *task, td_error *error) {
  struct folder *self = (struct folder *)site;
  td_path path = path_in(self, subfolder_of(task->name).text, "");
  if (mkdir(path.text, S_IRWXU) != 0 && errno != EEXIST)
    return td_site_blame(site, td_fail_on_path("create", path.text, error), error);
  for (size_t i = 0; i < task->wanted.count; i++)
    TD_TRY(provide_file(self, task, &task->wanted.versions[i], error));
  if (!td_sync_is_same(task->held, task->wanted))
    TD_TRY(td_site_blame(site, commit(self, task, error), error));
  return td_site_blame(site, remove_left_overs(path.text, task->wanted, error), error);
}

// Creating

static void destroy(td_site *site) {
  struct folder *self = (struct folder *)site;
  td_close(self->marker);
  td_close(self->fd);
  td_deallocate(NULL, self, sizeof *self);
}

static td_code open_root(struct folder *self, bool is_for_writing, td_error *error) {
  const char *root = self->root;
  if (is_for_writing && mkdir(root, S_IRWXU) != 0 && errno != EEXIST)
    return td_fail_on_path("create", root, error);
  self->fd = open(root, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (self->fd < 0) return td_fail_on_path("open", root, error);
  self->marker =
      openat(self->fd, MARKER, (is_for_writing ? O_RDWR | O_CREAT : O_RDONLY) | O_CLOEXEC, 0600);
  if (self->marker < 0 && errno == ENOENT)
    return td_fail(error, TD_INVALID_ARGUMENT, "%s is no backup: it has no file " MARKER,
                   td_quote(root).text);
  if (self->marker < 0) return td_fail_on_path("open " MARKER " in", root, error);
  if (flock(self->marker, (is_for_writing ? LOCK_EX : LOCK_SH) | LOCK_NB) != 0)
    return errno == EWOULDBLOCK
               ? td_fail(error, TD_ABORTED, "another sync is using %s", td_quote(root).text)
               : td_fail_on_path("lock", root, error);
  if (is_for_writing && (!td_sync_if_possible(self->fd) || td_sync_parent(self->fd) != 0))
    return td_fail_on_path("sync", root, error);
  return TD_OK;
}

td_code td_folder_site_create(const char *path, bool is_for_writing, td_site **out_site,
                              td_error *error) {
  static const td_site_ops ops = {.list = list,
                                  .describe = describe,
                                  .open = open_version,
                                  .read = read_data,
                                  .close = close_version,
                                  .write = write_history,
                                  .destroy = destroy};
  struct folder *self = td_allocate(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (struct folder){
      .site = {.ops = &ops, .may_hide_damage = true}, .fd = -1, .marker = -1, .file.fd = -1};
  *out_site = &self->site;
  if (strlen(path) >= sizeof self->root)
    return td_fail(error, TD_INVALID_ARGUMENT, "the path %s is too long", td_quote(path).text);
  memcpy(self->root, path, strlen(path));
  return open_root(self, is_for_writing, error);
}
