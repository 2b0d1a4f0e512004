#include "format/checkpoint_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/crc32c.h"
#include "base/file.h"
#include "tensor/content.h"

enum { FILE_MODE = 0666 }; // The umask decides.

static td_code check_length(int size, const td_path *path, td_error *error) {
  if (size < (int)sizeof path->text && strlen(td_path_leaf(path->text)) <= NAME_MAX) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "the prefix is too long for the name of a file");
}

td_code td_index_path(const char *prefix, td_path *out_path, td_error *error) {
  int size = snprintf(out_path->text, sizeof out_path->text, "%s" TD_CHECKPOINT_SUFFIX, prefix);
  return check_length(size, out_path, error);
}

td_code td_data_path(const char *prefix, uint64_t file, uint64_t count, td_path *out_path,
                     td_error *error) {
  int size = snprintf(out_path->text, sizeof out_path->text, "%s.data-%05" PRIu64 "-of-%05" PRIu64,
                      prefix, file, count);
  return check_length(size, out_path, error);
}

static td_code read_table(int fd, uint64_t size, td_arena *arena, td_index *out_index,
                          td_error *error) {
  if (size > TD_MAX_TABLE_SIZE)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "it has %" PRIu64 " bytes; the limit is %d", size,
                   TD_MAX_TABLE_SIZE);
  uint8_t *data = td_arena_allocate(arena, size, 1, error);
  if (!data) return TD_RESOURCE_EXHAUSTED;
  td_span file = {.data = data};
  TD_TRY(td_read_fully(fd, 0, data, size, &file.size, error));
  return td_index_decode(file, arena, out_index, error);
}

td_code td_index_read(td_prefix prefix, td_arena *arena, td_index *out_index, td_error *error) {
  td_path path;
  int fd;
  uint64_t size;
  TD_TRY(td_index_path(prefix.path, &path, error));
  TD_TRY(td_confined_open(prefix.root, path.text, &fd, &size, error));
  td_code code = read_table(fd, size, arena, out_index, error);
  close(fd);
  return code ? td_wrap(error, code, "%s", td_quote(path.text).text) : TD_OK;
}

td_code td_data_open(td_prefix prefix, uint64_t file, uint64_t count, int *out_fd,
                     uint64_t *out_size, td_error *error) {
  td_path path;
  TD_TRY(td_data_path(prefix.path, file, count, &path, error));
  td_code code = td_confined_open(prefix.root, path.text, out_fd, out_size, error);
  return code == TD_NOT_FOUND ? td_wrap(error, TD_DATA_LOSS, "a data file is missing") : code;
}

td_code td_entry_check_fits(const td_entry *entry, uint64_t file_size, td_error *error) {
  if (entry->offset + entry->size <= file_size) return TD_OK;
  return td_fail(error, TD_DATA_LOSS,
                 "data file %" PRIu64 " has been cut short: it has %" PRIu64
                 " bytes, but needs %" PRIu64,
                 entry->file, file_size, entry->offset + entry->size);
}

td_code td_sync(int fd, td_error *error) {
  return fsync(fd) == 0 ? TD_OK : td_fail_errno(error, errno, "cannot sync");
}

td_code td_draft_create(td_draft *draft, int folder, td_error *error) {
  uint64_t tag; // Daemons on other hosts may write to the same folder.
  if (getrandom(&tag, sizeof tag, 0) != sizeof tag)
    return td_fail_errno(error, errno, "cannot name a file");
  snprintf(draft->name, sizeof draft->name, "tensord-%016" PRIx64 ".tempstate", tag);
  draft->folder = folder;
  draft->fd = openat(folder, draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);
  draft->exists = draft->fd >= 0;
  return draft->exists ? TD_OK : td_fail_errno(error, errno, "cannot make a file");
}

td_code td_draft_index(td_draft *draft, int folder, td_span content, td_error *error) {
  TD_TRY(td_draft_create(draft, folder, error));
  TD_TRY(td_write_fully(draft->fd, 0, content.data, content.size, error));
  return td_sync(draft->fd, error);
}

td_code td_draft_publish(td_draft *draft, const td_path *path, td_error *error) {
  if (renameat(draft->folder, draft->name, draft->folder, td_path_leaf(path->text)) != 0) {
    int errnum = errno;
    return td_fail_errno(error, errnum, "cannot make %s", td_quote(path->text).text);
  }
  close(draft->fd);
  draft->exists = false;
  return TD_OK;
}

void td_draft_fini(td_draft *draft) {
  if (!draft->exists) return;
  close(draft->fd);
  unlinkat(draft->folder, draft->name, 0);
  draft->exists = false;
}

td_string_parts td_string_parts_of(const td_view *view) {
  td_string_parts parts = {.text = view->size ? (td_span){view->data, view->size} : td_span_of("")};
  td_region whole = td_region_whole(view);
  uint64_t count = td_region_count(&whole);
  td_string_cursor cursor = td_string_cursor_at(parts.text.data, count);
  parts.lengths = td_span_take(&parts.text, (size_t)(cursor.text - cursor.length));
  for (uint64_t i = 0; i < count; i++) {
    uint64_t size = td_string_cursor_next(&cursor).size;
    parts.crc = td_crc32c(parts.crc, &size, size > UINT32_MAX ? sizeof size : sizeof(uint32_t));
  }
  parts.between = td_crc32c_mask(parts.crc);
  parts.crc = td_crc32c(parts.crc, &parts.between, sizeof parts.between);
  return parts;
}
