// Filling a file of a tmpfs through a mapping: another process's, or for a delta this one's.
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "device/file/internal.h"
#include "device/file/pages.h"

static bool has_earlier_version(const td_file *file) {
  return file->spare && file->spare->version;
}

// The daemon allocates the pages, so that they count against its own cgroup, and so that the
// borrower cannot meet a full tmpfs.
static td_code prepare(td_file *file, int fd, bool overwrites, td_error *error) {
  td_file_make_all_huge(file, fd);
  bool has_pages = file->spare && file->spare->room >= file->size;
  if (!has_pages && fallocate(fd, 0, 0, (off_t)file->size) != 0)
    return td_fail_errno(error, errno, "cannot allocate the file");
  if (overwrites || !has_earlier_version(file) || td_file_blank(fd, file->size)) return TD_OK;
  return td_fail_errno(error, errno, "cannot clear the file");
}

static td_code open_file(const td_file *file, int mode, int *out_fd, td_error *error) {
  *out_fd = openat(td_file_folder(file)->fd, file->name.text, mode | O_CLOEXEC);
  return *out_fd >= 0 ? TD_OK : td_fail_errno(error, errno, "cannot open %s", file->name.text);
}

td_code td_file_lend(td_bundle *bundle, bool overwrites, td_lent_file *out_file, td_error *error) {
  td_file *file = td_file_of(bundle);
  int writable;
  td_code code = open_file(file, O_RDWR, &writable, error);
  if (code == TD_OK && !file->is_lent) code = prepare(file, writable, overwrites, error);
  if (code == TD_OK) code = open_file(file, O_RDONLY, &out_file->readable, error);
  if (code) {
    td_close(writable);
    return td_file_blame(file, code, error);
  }
  out_file->writable = writable;
  file->is_lent = true;
  file->is_lent_blank = !overwrites;
  return TD_OK;
}

// The device's own descriptor would hide a borrower's from the lease. A borrower that is not this
// process's user cannot open the file for writing again.
td_code td_file_take_back(td_bundle *bundle, td_error *error) {
  td_file *file = td_file_of(bundle);
  td_file_close_partial(file);
  int fd;
  TD_TRY(td_file_blame(file, open_file(file, O_RDONLY, &fd, error), error));
  td_code code = td_file_lease(fd, F_RDLCK) == TD_LEASE_GRANTED
                     ? TD_OK
                     : td_fail(error, TD_ABORTED, "the file is still open for writing");
  if (code == TD_OK && td_file_check_size(fd, file->size, NULL))
    code = td_fail(error, TD_INVALID_ARGUMENT, "the reserved file has been resized");
  close(fd);
  return code;
}

uint8_t *td_file_find_old_data(td_bundle *bundle, td_slice slice, uint64_t *out_version) {
  td_file *file = td_file_of(bundle);
  if (!has_earlier_version(file) || file->fd < 0) return NULL;
  if (!file->mapping) file->mapping = td_file_map_to_write(file->fd, file->size);
  *out_version = file->spare->version;
  return file->mapping ? file->mapping + file->placement.places[slice.index] + slice.offset : NULL;
}
