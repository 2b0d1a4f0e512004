#include "format/checkpoint/files.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "format/checkpoint/crc32c.h"
#include "format/foreign.h"
#include "tensor/content.h"

static td_code check_length(int size, const td_path *path, td_error *error) {
  if (size < (int)sizeof path->text && strlen(td_path_leaf(path->text)) <= NAME_MAX) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "the prefix is too long for the name of a file");
}

td_code td_checkpoint_index_path(const char *prefix, td_path *out_path, td_error *error) {
  int size = snprintf(out_path->text, sizeof out_path->text, "%s" TD_CHECKPOINT_SUFFIX, prefix);
  return check_length(size, out_path, error);
}

td_data_suffix td_data_suffix_of(uint64_t file, uint64_t count) {
  td_data_suffix suffix;
  snprintf(suffix.text, sizeof suffix.text, TD_DATA_INFIX "%05" PRIu64 "-of-%05" PRIu64, file,
           count);
  return suffix;
}

td_code td_data_path(const char *prefix, uint64_t file, uint64_t count, td_path *out_path,
                     td_error *error) {
  int size = snprintf(out_path->text, sizeof out_path->text, "%s%s", prefix,
                      td_data_suffix_of(file, count).text);
  return check_length(size, out_path, error);
}

static td_code read_table(int fd, uint64_t size, td_arena *arena, td_checkpoint_index *out_index,
                          td_error *error) {
  if (size > TD_MAX_TABLE_SIZE)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "it has %" PRIu64 " bytes; the limit is %d", size,
                   TD_MAX_TABLE_SIZE);
  uint8_t *data = td_arena_allocate(arena, size, 1, error);
  if (!data) return TD_RESOURCE_EXHAUSTED;
  td_span file = {.data = data};
  TD_TRY(td_read_fully(fd, 0, data, size, &file.size, error));
  td_code code = td_checkpoint_index_decode(file, arena, out_index, error);
  return td_blame_lfs_pointer(fd, code, error);
}

static td_code open_index(td_prefix prefix, td_path *out_path, int *out_fd, uint64_t *out_size,
                          td_error *error) {
  TD_TRY(td_checkpoint_index_path(prefix.path, out_path, error));
  return td_confined_open(prefix.root, out_path->text, out_fd, out_size, error);
}

td_code td_checkpoint_index_read(td_prefix prefix, td_arena *arena, td_checkpoint_index *out_index,
                                 int *out_fd, td_error *error) {
  td_path path;
  int fd;
  uint64_t size;
  TD_TRY(open_index(prefix, &path, &fd, &size, error));
  td_code code = read_table(fd, size, arena, out_index, error);
  if (code) {
    close(fd);
    return td_wrap(error, code, "%s", td_quote(path.text).text);
  }
  *out_fd = fd;
  return TD_OK;
}

bool td_checkpoint_index_is_replaced(td_prefix prefix, int fd) {
  td_path path;
  int present;
  if (open_index(prefix, &path, &present, &(uint64_t){0}, NULL)) return false;
  struct stat before;
  struct stat now;
  bool differs =
      fstat(fd, &before) == 0 && fstat(present, &now) == 0 && before.st_ino != now.st_ino;
  close(present);
  return differs;
}

td_code td_data_open(td_prefix prefix, uint64_t file, uint64_t count, int *out_fd,
                     uint64_t *out_size, td_error *error) {
  td_path path;
  TD_TRY(td_data_path(prefix.path, file, count, &path, error));
  td_code code = td_confined_open(prefix.root, path.text, out_fd, out_size, error);
  return code == TD_NOT_FOUND ? td_wrap(error, TD_DATA_LOSS, "a data file is missing") : code;
}

td_code td_checkpoint_entry_check_fits(const td_checkpoint_entry *entry, uint64_t file_size,
                                       td_error *error) {
  if (entry->offset + entry->size <= file_size) return TD_OK;
  return td_fail(error, TD_DATA_LOSS,
                 "data file %" PRIu64 " has been cut short: it has %" PRIu64
                 " bytes, but needs %" PRIu64,
                 entry->file, file_size, entry->offset + entry->size);
}

td_code td_sync(int fd, td_error *error) {
  return fsync(fd) == 0 ? TD_OK : td_fail_errno(error, errno, "cannot sync");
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
