// The file is written with no name, so that not even SIGKILL leaves a part of it behind. Where the
// file system cannot do that it has a hidden name, which the usual signals remove.
#include "client/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/numbers.h"

static const char *volatile path_to_remove; // A signal handler can reach nothing but a global.

static void remove_and_die(int number) {
  if (path_to_remove) unlink(path_to_remove);
  raise(number);
}

static void remove_on_signals(const char *path) {
  static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
  path_to_remove = path;
  for (size_t i = 0; i < TD_COUNT_OF(signals); i++) {
    struct sigaction action;
    if (sigaction(signals[i], NULL, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action = (struct sigaction){.sa_handler = remove_and_die, .sa_flags = (int)SA_RESETHAND};
    sigaction(signals[i], &action, NULL);
  }
}

// The length of the path's folder, with the last slash.
static int folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash - path) + 1 : 0;
}

static void open_beside(td_output_file *output, mode_t mode) {
  int length = folder_length(output->path);
  snprintf(output->temporary, sizeof output->temporary, "%.*s.", length, output->path);
  if (access("/proc/self/fd", F_OK) == 0)
    output->fd = open(output->temporary, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  snprintf(output->temporary, sizeof output->temporary, "%.*s" TD_TEMPORARY_PREFIX "%x-%x", length,
           output->path, (unsigned)getpid(), (unsigned)td_wall_now());
  remove_on_signals(output->temporary);
  if (output->fd >= 0) return;
  output->fd = open(output->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  output->is_named = output->fd >= 0;
}

// The group's bits of the file that is replaced were meant for its group, or were the mask of its
// access control list. Where they would mean more in the new file, its group gets what all others
// have.
static void inherit_access(const td_output_file *output, const struct stat *old) {
  bool is_same_group = fchown(output->fd, (uid_t)-1, old->st_gid) == 0 &&
                       getxattr(output->path, "system.posix_acl_access", NULL, 0) < 0;
  mode_t group = is_same_group ? old->st_mode & S_IRWXG : (old->st_mode & S_IRWXO) << 3;
  fchmod(output->fd, (old->st_mode & (S_IRWXU | S_IRWXO)) | group);
}

td_code td_output_file_open_exactly(td_output_file *output, const char *path, td_error *error) {
  *output = (td_output_file){.fd = -1};
  if (snprintf(output->path, sizeof output->path, "%s", path) >= (int)sizeof output->path)
    return td_fail_errno(error, ENAMETOOLONG, "cannot create");
  struct stat status;
  bool replaces_file = lstat(path, &status) == 0 && S_ISREG(status.st_mode);
  open_beside(output, replaces_file ? 0600 : 0666);
  if (output->fd < 0) return td_fail_errno(error, errno, "cannot create");
  if (replaces_file) inherit_access(output, &status);
  return TD_OK;
}

td_code td_output_file_open(td_output_file *output, const char *path, td_error *error) {
  *output = (td_output_file){.fd = -1};
  bool is_stdout = strcmp(path, "-") == 0;
  struct stat status;
  bool exists = !is_stdout && stat(path, &status) == 0;
  struct stat ours;
  is_stdout |= exists && fstat(STDOUT_FILENO, &ours) == 0 && ours.st_dev == status.st_dev &&
               ours.st_ino == status.st_ino;
  output->is_stdout = is_stdout;
  output->is_direct = is_stdout || (exists && !S_ISREG(status.st_mode));
  if (!output->is_direct) {
    // Through a symbolic link, replace the file and keep the link.
    char real[PATH_MAX];
    return td_output_file_open_exactly(output, realpath(path, real) ? real : path, error);
  }
  output->fd = is_stdout ? dup(STDOUT_FILENO) : open(path, O_WRONLY | O_CLOEXEC);
  if (output->fd < 0) return td_fail_errno(error, errno, "cannot create");
  if (!isatty(output->fd)) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "a terminal is no place for binary data");
}

bool td_sync_if_possible(int fd) {
  return fsync(fd) == 0 || errno == EINVAL;
}

// A folder that we may write to but not read cannot be opened, so its whole file system is synced.
static td_code sync_folder(const td_output_file *output, td_error *error) {
  char path[PATH_MAX + 1];
  snprintf(path, sizeof path, "%.*s.", folder_length(output->path), output->path);
  int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  bool is_synced = folder >= 0 ? td_sync_if_possible(folder) : syncfs(output->fd) == 0;
  int errnum = errno;
  td_close(folder);
  return is_synced ? TD_OK
                   : td_fail_errno(error, errnum,
                                   "the file is in place, but its folder cannot be synced");
}

static td_code put_in_place(td_output_file *output, const char *link, td_error *error) {
  if (!output->is_named && linkat(AT_FDCWD, link, AT_FDCWD, output->temporary, AT_SYMLINK_FOLLOW))
    return td_fail_errno(error, errno, "cannot create");
  output->is_named = true;
  if (rename(output->temporary, output->path) != 0)
    return td_fail_errno(error, errno, "cannot write");
  output->is_named = false;
  return TD_OK;
}

td_code td_output_file_commit(td_output_file *output, td_error *error) {
  if (!td_sync_if_possible(output->fd)) return td_fail_errno(error, errno, "cannot write");
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", output->fd);
  if (!output->is_direct) TD_TRY(put_in_place(output, link, error));
  // The shell may only just have made the file that is standard output.
  struct stat status;
  bool has_folder = !output->is_direct || (fstat(output->fd, &status) == 0 &&
                                           S_ISREG(status.st_mode) && realpath(link, output->path));
  return has_folder ? sync_folder(output, error) : TD_OK;
}

void td_output_file_close(td_output_file *output) {
  td_close(output->fd);
  if (output->is_named) unlink(output->temporary);
  path_to_remove = NULL;
  output->fd = -1;
  output->is_named = false;
}
