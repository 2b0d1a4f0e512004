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
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/file.h"
#include "base/numbers.h"

static const char *volatile doomed; // A signal handler can reach nothing but a global.

static void remove_and_die(int number) {
  if (doomed) unlink(doomed);
  raise(number);
}

static void remove_on_signals(const char *path) {
  static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
  doomed = path;
  for (size_t i = 0; i < TD_COUNT_OF(signals); i++) {
    struct sigaction action;
    if (sigaction(signals[i], NULL, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action = (struct sigaction){.sa_handler = remove_and_die, .sa_flags = (int)SA_RESETHAND};
    sigaction(signals[i], &action, NULL);
  }
}

static void open_beside(td_output_file *output) {
  const char *slash = strrchr(output->path, '/');
  int length = slash ? (int)(slash - output->path) + 1 : 0;
  snprintf(output->temporary, sizeof output->temporary, "%.*s.", length, output->path);
  if (access("/proc/self/fd", F_OK) == 0)
    output->fd = open(output->temporary, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  snprintf(output->temporary, sizeof output->temporary, "%.*s.tensorctl-%x-%x", length,
           output->path, (unsigned)getpid(), (unsigned)td_wall_now());
  remove_on_signals(output->temporary);
  if (output->fd >= 0) return;
  output->fd = open(output->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  output->is_named = output->fd >= 0;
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
  if (output->is_direct) {
    output->fd = is_stdout ? dup(STDOUT_FILENO) : open(path, O_WRONLY | O_CLOEXEC);
  } else if (strlen(path) >= sizeof output->path) {
    errno = ENAMETOOLONG;
  } else {
    // Through a symbolic link, replace the file and keep the link.
    if (!realpath(path, output->path)) snprintf(output->path, sizeof output->path, "%s", path);
    open_beside(output);
  }
  if (output->fd < 0) return td_fail_errno(error, errno, "cannot create");
  if (isatty(output->fd))
    return td_fail(error, TD_INVALID_ARGUMENT, "a terminal is no place for binary data");
  if (exists && !output->is_direct) fchmod(output->fd, status.st_mode & 0777);
  return TD_OK;
}

td_code td_output_file_reserve(td_output_file *output, uint64_t size, td_error *error) {
  if (output->is_direct || size == 0) return TD_OK;
  if (ftruncate(output->fd, 0) == 0 &&
      (fallocate(output->fd, 0, 0, (off_t)size) == 0 || errno == EOPNOTSUPP))
    return TD_OK;
  return td_fail_errno(error, errno, "cannot make room for the file");
}

td_code td_output_file_commit(td_output_file *output, td_error *error) {
  if (output->is_direct) return TD_OK;
  if (ftruncate(output->fd, lseek(output->fd, 0, SEEK_CUR)) != 0) // More may have been reserved.
    return td_fail_errno(error, errno, "cannot write");
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", output->fd);
  if (!output->is_named && linkat(AT_FDCWD, link, AT_FDCWD, output->temporary, AT_SYMLINK_FOLLOW))
    return td_fail_errno(error, errno, "cannot create");
  output->is_named = true;
  int closed = close(output->fd); // A network file system reports a failed write here.
  output->fd = -1;
  if (closed != 0 || rename(output->temporary, output->path) != 0)
    return td_fail_errno(error, errno, "cannot write");
  output->is_named = false;
  return TD_OK;
}

void td_output_file_close(td_output_file *output) {
  td_close(output->fd);
  if (output->is_named) unlink(output->temporary);
  doomed = NULL;
}
