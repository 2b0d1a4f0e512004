#include "device/file/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/exclusive.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"

// A file that another user left while the folder was open to them is still theirs to change. A
// folder inside is checked when it is opened.
static td_code check_file(void *context, const char *name, td_error *error) {
  const td_folder *folder = context;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder->path, name);
  struct stat status;
  if (fstatat(folder->fd, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
    return errno == ENOENT ? TD_OK : td_fail_on_path("stat", path, error);
  return S_ISREG(status.st_mode) ? td_exclusive_check(path, &status, error) : TD_OK;
}

// A daemon may have died between making a folder and syncing its entry. Each start syncs the
// parents of the inner folders anyway, but nothing else syncs the parent of the top folder.
static td_code open_or_make(td_folder *folder, const char *path, bool is_top, td_error *error) {
  bool is_new;
  TD_TRY(td_exclusive_open_folder(path, S_IRWXU, &folder->fd, &is_new, error));
  char resolved[PATH_MAX];
  if (!realpath(path, resolved)) return td_fail_on_path("open the folder", path, error);
  if (strlen(resolved) >= sizeof folder->path || !td_is_utf8(resolved, strlen(resolved)))
    return td_fail(error, TD_INVALID_ARGUMENT, "the path %s is too long, or is not UTF-8",
                   td_quote(resolved).text);
  memcpy(folder->path, resolved, strlen(resolved) + 1);

  // The daemon's group may be one that all users are in. So a new top folder is open to its group
  // only if the folder inherits that group from a setgid parent, which shows that somebody chose
  // the group.
  struct stat status;
  if (is_new && fstat(folder->fd, &status) == 0) {
    mode_t inherited = status.st_mode & S_ISGID;
    fchmod(folder->fd, is_top && !inherited ? S_IRWXU : TD_FOLDER_MODE | inherited);
  }
  if ((is_new || is_top) && td_sync_parent(folder->fd) != 0)
    return td_fail_on_path("sync", path, error);
  return is_new ? TD_OK : td_folder_scan(folder, check_file, folder, error);
}

td_code td_folder_claim(td_folder *folder, const char *path, td_error *error) {
  TD_TRY(open_or_make(folder, path, true, error));
  if (flock(folder->fd, LOCK_EX | LOCK_NB) == 0) return TD_OK;
  if (errno != EWOULDBLOCK) return td_fail_on_path("lock", path, error);
  return td_fail(error, TD_FAILED_PRECONDITION,
                 "the folder %s is in use by another daemon or device", td_quote(path).text);
}

td_code td_folder_open(td_folder *folder, const td_folder *parent, const char *name,
                       td_error *error) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", parent->path, name);
  return open_or_make(folder, path, false, error);
}

void td_folder_close(td_folder *folder) {
  td_close(folder->fd);
  folder->fd = -1;
}

bool td_folder_is_removed(const td_folder *folder) {
  struct stat status;
  return fstat(folder->fd, &status) == 0 && status.st_nlink == 0;
}

td_code td_folder_remake(td_folder *folder, bool is_claimed, td_error *error) {
  if (!td_folder_is_removed(folder)) return TD_OK;
  td_folder made = {.fd = -1};
  td_code code = is_claimed ? td_folder_claim(&made, folder->path, error)
                            : open_or_make(&made, folder->path, false, error);
  if (code == TD_OK && dup3(made.fd, folder->fd, O_CLOEXEC) < 0)
    code = td_fail_on_path("open the folder", folder->path, error);
  td_folder_close(&made);
  return code;
}

bool td_folder_is_in_memory(const td_folder *folder) {
  struct statfs status;
  return fstatfs(folder->fd, &status) == 0 &&
         (status.f_type == TMPFS_MAGIC || status.f_type == RAMFS_MAGIC);
}

td_space td_folder_space(const td_folder *folder) {
  struct statvfs status;
  if (fstatvfs(folder->fd, &status) != 0 || status.f_blocks == 0)
    return (td_space){INT64_MAX, UINT64_MAX};
  return (td_space){td_multiply(status.f_blocks, status.f_frsize),
                    td_multiply(status.f_bavail, status.f_frsize)};
}

td_code td_folder_sync(const td_folder *folder, td_error *error) {
  return fsync(folder->fd) == 0 ? TD_OK : td_fail_on_path("sync", folder->path, error);
}

td_code td_folder_create(const td_folder *folder, const char *name, int *out_fd, td_error *error) {
  *out_fd = openat(folder->fd, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, TD_FILE_MODE);
  if (*out_fd < 0) return td_fail_on_path("make a file in", folder->path, error);
  fchmod(*out_fd, TD_FILE_MODE);
  return TD_OK;
}

int td_folder_retire(const td_folder *folder, const char *name) {
  char retired[NAME_MAX + 1];
  snprintf(retired, sizeof retired, "%s.old", name);
  for (unsigned i = 2; faccessat(folder->fd, retired, F_OK, 0) == 0; i++)
    snprintf(retired, sizeof retired, "%s.%u.old", name, i);
  return renameat(folder->fd, name, folder->fd, retired);
}

td_code td_folder_scan(const td_folder *folder, td_file_visitor *visit, void *context,
                       td_error *error) {
  DIR *listing = opendir(folder->path);
  if (!listing) return td_fail_on_path("list", folder->path, error);
  td_code code = TD_OK;
  while (code == TD_OK) {
    errno = 0;
    const struct dirent *entry = readdir(listing);
    if (!entry && errno) code = td_fail_on_path("list", folder->path, error);
    if (!entry) break;
    code = visit(context, entry->d_name, error);
  }
  closedir(listing);
  return code;
}
