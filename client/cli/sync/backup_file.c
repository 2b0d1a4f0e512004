#include "client/cli/sync/backup_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/numbers.h"
#include "client/cli/output.h"
#include "format/foreign.h"

static td_code parse_header(td_backup_file *file, uint64_t file_size, td_error *error) {
  td_bytes header = {0};
  td_code code = td_stored_read(file->fd, file_size, &header, error);
  if (code == TD_OK)
    code = td_stored_parse(&header, NULL, NULL, &file->arena, &file->stored, error);
  file->data_offset = header.size;
  td_bytes_fini(&header);
  return td_blame_lfs_pointer(file->fd, code, error);
}

td_code td_backup_file_open(td_backup_file *file, const char *path, td_error *error) {
  *file = (td_backup_file){.fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  if (file->fd < 0 && errno == ENOENT) return td_fail(error, TD_DATA_LOSS, "its file is missing");
  struct stat status;
  if (file->fd < 0 || fstat(file->fd, &status) != 0)
    return td_fail_errno(error, errno, "cannot open its file");
  TD_TRY(parse_header(file, (uint64_t)status.st_size, error));
  const td_bundle *bundle = file->stored.bundle;
  if (td_add(file->data_offset, bundle->size) != (uint64_t)status.st_size)
    return td_fail(error, TD_DATA_LOSS, "its file has the wrong size");
  td_view *views = td_arena_allocate(&file->arena, bundle->count, sizeof *views, error);
  if (!views) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < bundle->count; i++)
    views[i] = td_bundle_view(bundle, i);
  file->contents = (td_contents){.tensors = views, .count = bundle->count};
  file->contents.metadata = td_bundle_metadata(bundle, &file->contents.metadata_count);
  return TD_OK;
}

void td_backup_file_close(td_backup_file *file) {
  td_close(file->fd);
  td_bundle_release(file->stored.bundle);
  td_arena_fini(&file->arena);
  *file = (td_backup_file){.fd = -1};
}

td_code td_backup_file_read(const td_backup_file *file, size_t index, uint64_t offset, void *data,
                            size_t size, td_error *error) {
  size_t got;
  TD_TRY(td_read_fully(file->fd, file->data_offset + file->stored.offsets[index] + offset, data,
                       size, &got, error));
  return got == size ? TD_OK : td_fail(error, TD_DATA_LOSS, "its file is cut short");
}

struct writing {
  td_arena arena;
  td_bundle *bundle;
  uint64_t *offsets;
  td_bytes header;
};

// The header has no checksums of the data, since the index has its digest.
static td_code make_header(struct writing *self, const char *name, const td_sync_reader *reader,
                           td_error *error) {
  const td_contents *contents = &reader->contents;
  const char **names = td_arena_allocate(&self->arena, contents->count, sizeof *names, error);
  self->offsets = td_arena_allocate(&self->arena, contents->count, sizeof *self->offsets, error);
  if (!names || !self->offsets) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < contents->count; i++)
    names[i] = contents->tensors[i].name;
  td_bundle_parts parts = {.name = name,
                           .tensor_names = names,
                           .count = contents->count,
                           .metadata = contents->metadata,
                           .metadata_count = contents->metadata_count};
  TD_TRY(td_bundle_create(NULL, &parts, &self->bundle, error));
  self->bundle->version = reader->version->number;
  for (size_t i = 0; i < contents->count; i++)
    TD_TRY(td_bundle_describe_slot(self->bundle, i, &contents->tensors[i], error));
  TD_TRY(td_stored_draft(self->bundle, 0, &self->header, self->offsets, error));
  td_stored_seal(&self->header, self->bundle, NULL, 0);
  return TD_OK;
}

static td_code write_all(const struct writing *self, int fd, td_sync_reader *reader,
                         td_error *error) {
  TD_TRY(td_write_fully(fd, 0, self->header.data, self->header.size, error));
  while (reader->left > 0) {
    td_sync_block block;
    TD_TRY(td_sync_reader_next(reader, &block, error));
    TD_TRY(td_write_fully(fd, self->header.size + self->offsets[block.index] + block.offset,
                          block.data.data, block.data.size, error));
  }
  return TD_OK;
}

td_code td_backup_file_write(const char *path, const char *name, td_sync_reader *reader,
                             td_error *error) {
  struct writing self = {0};
  td_output_file output;
  td_code code = td_output_file_open_exactly(&output, path, error);
  if (code == TD_OK) code = make_header(&self, name, reader, error);
  if (code == TD_OK) code = write_all(&self, output.fd, reader, error);
  if (code == TD_OK) code = td_output_file_commit(&output, error);
  td_output_file_close(&output);
  td_bytes_fini(&self.header);
  td_bundle_release(self.bundle);
  td_arena_fini(&self.arena);
  return code;
}
