#include "device/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "tensor/names.h"

enum { LONGEST_STEM = 180 };

static td_code fail_in(const char *path, const char *action, td_error *error) {
  int errnum = errno;
  return td_fail_errno(error, errnum, "cannot %s %s", action, td_quote(path).text);
}

// A daemon may have died between making a folder and syncing its entry. Each start syncs the
// folders that hold our others anyway, but nothing else syncs the parent of the top one.
static td_code open_or_make(td_folder *folder, const char *path, bool is_top, td_error *error) {
  folder->fd = -1;
  bool is_new = mkdir(path, TD_FOLDER_MODE) == 0;
  if (!is_new && errno != EEXIST) return fail_in(path, "make the folder", error);
  char resolved[PATH_MAX];
  if (!realpath(path, resolved)) return fail_in(path, "open the folder", error);
  if (strlen(resolved) >= sizeof folder->path || !td_is_utf8(resolved, strlen(resolved)))
    return td_fail(error, TD_INVALID_ARGUMENT, "the path %s is too long, or is not UTF-8",
                   td_quote(resolved).text);
  memcpy(folder->path, resolved, strlen(resolved) + 1);
  folder->fd = open(resolved, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder->fd < 0) return fail_in(path, "open the folder", error);

  struct stat status;
  if (is_new && fstat(folder->fd, &status) == 0)
    fchmod(folder->fd, TD_FOLDER_MODE | (status.st_mode & S_ISGID));
  if ((is_new || is_top) && td_sync_parent(folder->fd) != 0) return fail_in(path, "sync", error);
  return TD_OK;
}

td_code td_folder_claim(td_folder *folder, const char *path, td_error *error) {
  TD_TRY(open_or_make(folder, path, true, error));
  if (flock(folder->fd, LOCK_EX | LOCK_NB) == 0) return TD_OK;
  if (errno != EWOULDBLOCK) return fail_in(path, "lock", error);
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

td_code td_folder_sync(const td_folder *folder, td_error *error) {
  return fsync(folder->fd) == 0 ? TD_OK : fail_in(folder->path, "sync", error);
}

td_code td_folder_create(const td_folder *folder, const char *name, int *out_fd, td_error *error) {
  *out_fd = openat(folder->fd, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, TD_FILE_MODE);
  if (*out_fd < 0) return fail_in(folder->path, "make a file in", error);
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
  if (!listing) return fail_in(folder->path, "list", error);
  td_code code = TD_OK;
  while (code == TD_OK) {
    errno = 0;
    const struct dirent *entry = readdir(listing);
    if (!entry && errno) code = fail_in(folder->path, "list", error);
    if (!entry) break;
    code = visit(context, entry->d_name, error);
  }
  closedir(listing);
  return code;
}

// A leading dot would hide the file, and a leading hyphen would look like a flag.
static bool is_plain(char byte, bool is_first) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         (byte >= '0' && byte <= '9') || byte == '_' || (!is_first && (byte == '.' || byte == '-'));
}

td_file_name td_file_name_make(const char *text, uint64_t number, const char *extension) {
  td_file_name name;
  size_t length = 0;
  for (; *text && length < LONGEST_STEM; text++) {
    if (is_plain(*text, length == 0))
      name.text[length++] = *text;
    else
      length += (size_t)sprintf(name.text + length, "%%%02X", (uint8_t)*text);
  }
  snprintf(name.text + length, sizeof name.text - length, "%s@%" PRIu64 "%s", *text ? "~" : "",
           number, extension);
  return name;
}

td_file_name td_file_name_of(const char *bundle_name, uint64_t version) {
  return td_file_name_make(bundle_name, version, ".safetensors");
}

bool td_file_name_parse(const char *text, td_file_name *out_bundle_name, uint64_t *out_version) {
  const char *at = strchr(text, '@');
  if (!at || at == text || strlen(text) >= sizeof out_bundle_name->text) return false;
  char *end;
  *out_version = strtoull(at + 1, &end, 10);
  if (*out_version == 0 || *out_version > INT64_MAX || strcmp(end, ".safetensors") != 0)
    return false;

  char *name = out_bundle_name->text;
  for (const char *next = text; next < at; next++) {
    *name++ = *next;
    if (*next != '%' || at - next < 3) continue;
    name[-1] = (char)strtoul((char[]){next[1], next[2], '\0'}, NULL, 16);
    next += 2;
  }
  *name = '\0';
  if (at[-1] == '~') memcpy(out_bundle_name->text, text, strlen(text) + 1);
  return td_check_bundle_name(out_bundle_name->text, NULL) == TD_OK;
}
