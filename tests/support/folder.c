#include "tests/support/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/confined.h"
#include "base/file.h"
#include "tests/support/unit.h"

static td_path origin;

int folder_setup(void **state) {
  char path[] = P_tmpdir "/tensord-test-XXXXXX";
  if (!getcwd(origin.text, sizeof origin.text) || !mkdtemp(path)) return -1;
  *state = realpath(path, NULL);
  return chdir(path);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status;
  (void)kind;
  (void)place;
  return remove(path);
}

int folder_teardown(void **state) {
  enum { DESCRIPTORS = 16 };
  int status = chdir(origin.text) || nftw(*state, remove_one, DESCRIPTORS, FTW_DEPTH | FTW_PHYS);
  free(*state);
  return status;
}

td_bytes read_file(const char *path) {
  int fd;
  uint64_t size;
  td_bytes file = {0};
  assert_ok(td_confined_open(NULL, path, &fd, &size, &last_error));
  assert_ok(td_bytes_reserve(&file, size, &last_error));
  assert_ok(td_read_fully(fd, 0, file.data, size, &file.size, &last_error));
  close(fd);
  return file;
}

// Truncating a file would make some file systems flush it when it is closed.
void write_file(const char *path, const void *data, size_t size) {
  unlink(path);
  int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  assert_ok(td_write_fully(fd, 0, data, size, &last_error));
  close(fd);
}

const char *list_folder(const char *path) {
  static char text[4096];
  struct dirent **entries;
  int count = scandir(path, &entries, NULL, alphasort);
  assert_true(count >= 0);
  size_t size = 0;
  text[0] = '\0';
  for (int i = 0; i < count; i++) {
    if (entries[i]->d_name[0] != '.' && size < sizeof text)
      size += (size_t)snprintf(text + size, sizeof text - size, "%s ", entries[i]->d_name);
    free(entries[i]);
  }
  free(entries);
  return text;
}
