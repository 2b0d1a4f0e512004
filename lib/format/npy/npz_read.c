#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <zip.h>

#include "base/memory/allocator.h"
#include "base/text.h"
#include "format/npy/npy.h"
#include "format/npy/npz.h"

// One member is open at a time.
struct td_archive {
  zip_t *zip;
  zip_file_t *member;
  size_t index;
  td_input input;
};

static td_code fail_zip(zip_error_t *problem, td_error *error) {
  td_code code =
      zip_error_code_zip(problem) == ZIP_ER_MEMORY ? TD_RESOURCE_EXHAUSTED : TD_INVALID_ARGUMENT;
  return td_fail(error, code, "the zip archive is damaged or truncated: %s",
                 zip_error_strerror(problem));
}

static td_code read_member(void *member, void *data, size_t size, size_t *out_size,
                           td_error *error) {
  for (*out_size = 0; *out_size < size;) {
    zip_int64_t got = zip_fread(member, (char *)data + *out_size, size - *out_size);
    if (got < 0) return fail_zip(zip_file_get_error(member), error);
    if (got == 0) break;
    *out_size += (size_t)got;
  }
  return TD_OK;
}

static void close_member(struct td_archive *archive) {
  if (!archive->member) return;
  td_input_fini(&archive->input);
  zip_fclose(archive->member);
  archive->member = NULL;
}

static td_code open_member(struct td_archive *archive, size_t index, td_error *error) {
  close_member(archive);
  zip_stat_t status;
  if (zip_stat_index(archive->zip, index, 0, &status) != 0 ||
      !(archive->member = zip_fopen_index(archive->zip, index, 0)))
    return fail_zip(zip_get_error(archive->zip), error);
  archive->index = index;
  return td_input_init_stream(&archive->input, read_member, archive->member, status.size, error);
}

// libzip checks a member's CRC when a read finds its end.
static td_code finish_member(struct td_archive *archive, td_error *error) {
  return td_input_skip_to(&archive->input, UINT64_MAX, error);
}

static td_code load_member(td_reader *reader, size_t index, const char *file_name,
                           td_error *error) {
  struct td_archive *archive = reader->archive;
  size_t length = strlen(file_name);
  if (td_ends_with(file_name, TD_NPZ_MEMBER_SUFFIX)) length -= strlen(TD_NPZ_MEMBER_SUFFIX);
  const char *name = td_arena_copy(&reader->arena, file_name, length, error);
  if (!name) return TD_RESOURCE_EXHAUSTED;

  TD_TRY(open_member(archive, index, error));
  TD_TRY(td_npy_load_array(reader, &archive->input, index, name, error));
  td_extent *extent = &reader->extents[index];
  bool is_converted = extent->input != &archive->input;
  if (!is_converted) extent->input = NULL;
  if (is_converted || reader->tensors[index].size == 0) TD_TRY(finish_member(archive, error));
  close_member(archive);
  return TD_OK;
}

static td_code open_archive(struct td_archive *archive, td_input *input, td_error *error) {
  TD_TRY(td_input_make_seekable(input, error));
  int fd = fcntl(input->fd, F_DUPFD_CLOEXEC, 0);
  FILE *file = fd < 0 ? NULL : fdopen(fd, "rb");
  if (!file) {
    td_code code = td_fail_errno(error, errno, "cannot read");
    td_close(fd);
    return code;
  }
  zip_error_t problem;
  zip_error_init(&problem);
  zip_source_t *source =
      zip_source_filep_create(file, input->base, (zip_int64_t)input->size, &problem);
  archive->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &problem) : NULL;
  td_code code = archive->zip ? TD_OK : fail_zip(&problem, error);
  if (!source) fclose(file);
  if (source && !archive->zip) zip_source_free(source);
  zip_error_fini(&problem);
  return code;
}

td_code td_npz_load(td_reader *reader, td_error *error) {
  reader->archive = td_allocate_zeroed(NULL, sizeof *reader->archive, error);
  if (!reader->archive) return TD_RESOURCE_EXHAUSTED;
  TD_TRY(open_archive(reader->archive, &reader->input, error));
  zip_t *zip = reader->archive->zip;
  size_t count = (size_t)zip_get_num_entries(zip, 0);
  for (size_t i = 0; i < count; i++) {
    const char *name = zip_get_name(zip, i, 0);
    if (name) TD_TRY(td_refuse_foreign(td_recognize_member(name), error));
  }
  TD_TRY(td_reader_allocate(reader, count, error));
  for (size_t i = 0; i < reader->count; i++) {
    const char *name = zip_get_name(zip, i, 0);
    if (!name) return fail_zip(zip_get_error(zip), error);
    td_code code = load_member(reader, i, name, error);
    if (code) return td_wrap(error, code, "member %s", td_quote(name).text);
  }
  return TD_OK;
}

td_code td_npz_read(td_reader *reader, size_t index, uint64_t offset, void *data, size_t size,
                    td_error *error) {
  struct td_archive *archive = reader->archive;
  uint64_t start = reader->extents[index].offset + offset;
  if (!archive->member || archive->index != index || start < archive->input.position)
    TD_TRY(open_member(archive, index, error));
  TD_TRY(td_input_skip_to(&archive->input, start, error));
  TD_TRY(td_input_read(&archive->input, start, data, size, error));
  return offset + size == reader->tensors[index].size ? finish_member(archive, error) : TD_OK;
}

void td_npz_close(struct td_archive *archive) {
  if (!archive) return;
  close_member(archive);
  if (archive->zip) zip_discard(archive->zip);
  td_deallocate(NULL, archive, sizeof *archive);
}
