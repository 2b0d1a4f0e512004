// For LD_PRELOAD. It numbers the calls by which the daemon changes its files, from 1.
//
//   FAULT_AT=N     at call N the process is killed, or with FAULT_ERRNO=E that call fails
//   FAULT_LOG=FILE gets a line for each such call, and for each write to a socket
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC visibility push(default)

static atomic_long calls;

static long setting(const char *name) {
  const char *value = getenv(name);
  return value ? strtol(value, NULL, 10) : 0;
}

static void record(const char *call, int fd) {
  const char *path = getenv("FAULT_LOG");
  if (!path) return;
  char link[32];
  char target[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  int log = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (readlink(link, target, sizeof target - 1) > 0) dprintf(log, "%s %s\n", call, target);
  close(log);
}

static bool fails(const char *call, int fd) {
  record(call, fd);
  if (++calls != setting("FAULT_AT")) return false;
  if (!setting("FAULT_ERRNO")) kill(getpid(), SIGKILL);
  errno = (int)setting("FAULT_ERRNO");
  return true;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) {
  return fails("write", fd) ? -1 : syscall(SYS_pwrite64, fd, data, size, offset);
}

int fsync(int fd) {
  return fails("sync", fd) ? -1 : (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fd) {
  return fails("sync", fd) ? -1 : (int)syscall(SYS_fdatasync, fd);
}

int renameat(int from_folder, const char *from, int to_folder, const char *to) {
  return fails("rename", to_folder)
             ? -1
             : (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, 0);
}

int unlinkat(int folder, const char *name, int flags) {
  return fails("unlink", folder) ? -1 : (int)syscall(SYS_unlinkat, folder, name, flags);
}

ssize_t send(int fd, const void *data, size_t size, int flags) {
  record("reply", fd);
  return sendto(fd, data, size, flags, NULL, 0);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
