#include "base/confined.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

enum { FOLDER_MODE = 0777 }; // The umask decides.

// Without O_NONBLOCK, a FIFO would hold the thread.
#define READING (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

const char *td_path_leaf(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

static td_span parent_of(const char *path) {
  return (td_span){(const uint8_t *)path, (size_t)(td_path_leaf(path) - path)};
}

td_code td_confined_root(const char *folder, td_path *out_root, td_error *error) {
  if (mkdir(folder, FOLDER_MODE) != 0 && errno != EEXIST)
    return td_fail_on_path("make the folder", folder, error);
  int fd = realpath(folder, out_root->text) ? open(out_root->text, READING | O_DIRECTORY) : -1;
  if (fd < 0) return td_fail_on_path("open the folder", folder, error);
  td_code code = td_sync_parent(fd) == 0 ? TD_OK : td_fail_on_path("sync", folder, error);
  close(fd);
  return code;
}

// Returns the rest of a resolved path, or NULL if it is outside.
static const char *below(const char *root, const char *resolved) {
  size_t size = strcmp(root, "/") == 0 ? 0 : strlen(root);
  bool is_inside = strncmp(resolved, root, size) == 0 && (!resolved[size] || resolved[size] == '/');
  return is_inside ? resolved + size : NULL;
}

// Takes one step. A part that cannot be resolved is kept, to be made or to fail when it is opened.
// Going up is allowed only from inside, or a peer could learn which folders exist elsewhere.
static bool follow(const char *root, td_path *at, td_span part) {
  if (part.size == 0 || td_span_is(part, ".")) return true;
  bool goes_up = td_span_is(part, "..");
  if (goes_up && !below(root, at->text)) return false;
  td_path next;
  int size = snprintf(next.text, sizeof next.text, "%s/%.*s", at->text[1] ? at->text : "",
                      (int)part.size, (const char *)part.data);
  if (size >= (int)sizeof next.text) return false;
  if (realpath(next.text, at->text)) return true;
  *at = next;
  return !goes_up;
}

static td_code resolve(const char *root, td_span path, td_path *out_resolved, td_error *error) {
  bool is_absolute = path.size > 0 && path.data[0] == '/';
  if (!realpath(is_absolute ? "/" : ".", out_resolved->text))
    return td_fail_errno(error, errno, "cannot find the daemon's working folder");
  bool is_good = true;
  for (td_span rest = path; is_good && rest.size > 0;)
    is_good = follow(root, out_resolved, td_span_take_until(&rest, '/'));
  if (is_good && below(root, out_resolved->text)) return TD_OK;
  return td_fail(error, TD_PERMISSION_DENIED, "%s does not lead into the folder %s%s",
                 td_quote_span(path).text, td_quote(root).text,
                 is_absolute ? "" : " from the daemon's working folder; give an absolute path");
}

// These two return -1, with errno set, on failure. A folder that was there is synced too, since
// TensorFlow makes some and syncs none.
static int open_child(int folder, const char *name, int flags, bool makes_folder) {
  if (makes_folder &&
      ((mkdirat(folder, name, FOLDER_MODE) != 0 && errno != EEXIST) || fsync(folder) != 0))
    return -1;
  return openat(folder, name, flags | O_NOFOLLOW);
}

static int descend(const char *root, td_path *resolved, int last_flags, bool makes_folders) {
  int fd = open(root, READING | O_DIRECTORY);
  char *rest = (char *)below(root, resolved->text);
  for (const char *name; fd >= 0 && (name = strsep(&rest, "/"));) {
    if (!*name) continue;
    int child = open_child(fd, name, READING | (rest ? O_DIRECTORY : last_flags), makes_folders);
    int errnum = errno;
    close(fd);
    errno = errnum;
    fd = child;
  }
  return fd;
}

td_code td_confined_open(const char *root, const char *path, int *out_fd, uint64_t *out_size,
                         td_error *error) {
  td_path resolved;
  if (root) TD_TRY(resolve(root, td_span_of(path), &resolved, error));
  int fd = root ? descend(root, &resolved, 0, false) : open(path, READING);
  if (fd < 0) return td_fail_on_path("open", path, error);
  struct stat status;
  td_code code = fstat(fd, &status) == 0 ? TD_OK : td_fail_on_path("stat", path, error);
  if (code == TD_OK && !S_ISREG(status.st_mode))
    code = td_fail(error, TD_FAILED_PRECONDITION, "%s is not a regular file", td_quote(path).text);
  if (code) {
    close(fd);
    return code;
  }
  *out_fd = fd;
  *out_size = (uint64_t)status.st_size;
  return TD_OK;
}

td_code td_confined_open_parent(const char *root, const char *path, bool makes_folders, int *out_fd,
                                td_error *error) {
  td_path resolved;
  *out_fd = -1;
  TD_TRY(resolve(root, parent_of(path), &resolved, error));
  // Whoever starts a run afresh may have removed the root along with the checkpoints.
  if (makes_folders && access(root, F_OK) != 0)
    TD_TRY(td_confined_root(root, &(td_path){0}, error));
  *out_fd = descend(root, &resolved, O_DIRECTORY, makes_folders);
  return *out_fd < 0 ? td_fail_on_path("open the folder of", path, error) : TD_OK;
}

void td_confined_remove_parent(const char *root, const char *path) {
  td_path parent;
  int fd;
  if (resolve(root, parent_of(path), &parent, NULL) ||
      td_confined_open_parent(root, parent.text, false, &fd, NULL))
    return;
  unlinkat(fd, td_path_leaf(parent.text), AT_REMOVEDIR);
  close(fd);
}
