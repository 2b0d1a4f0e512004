// A file is written under a temporary name, header last, and renamed when it is whole. The new name
// contains the version, so a replace never overwrites: whichever files a crash leaves, the highest
// version wins.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "base/units.h"
#include "device/file/internal.h"
#include "device/file/pages.h"

td_file *td_file_create(td_bundle *bundle, size_t checksum_count, td_error *error) {
  td_file *file =
      td_placement_create(bundle, sizeof *file + checksum_count * sizeof(uint64_t), error);
  if (!file) return NULL;
  file->fd = -1;
  file->header.allocator = td_pool_evicting_allocator(bundle->device->context->options.pool);
  file->checksum_count = checksum_count;
  return file;
}

void td_file_close_partial(td_file *file) {
  if (file->fd < 0) return;
  close(file->fd);
  file->fd = -1;
  td_file_device_of(file)->open_partials--;
}

td_code td_file_open_partial(const td_file *file, int *out_fd, td_error *error) {
  *out_fd = file->fd >= 0 ? file->fd
                          : openat(td_file_folder(file)->fd, file->name.text, O_RDWR | O_CLOEXEC);
  return *out_fd >= 0 ? TD_OK : td_fail_errno(error, errno, "cannot open %s", file->name.text);
}

struct space {
  td_file_device *device;
  uint64_t size;
};

static uint64_t lack_of_space(void *subject) {
  const struct space *self = subject;
  return self->size - td_min(self->size, td_folder_space(&self->device->folder).free);
}

static bool make_space(struct space *space) {
  return td_device_make_room(&(td_shortage){&space->device->device, lack_of_space, space, false});
}

// Other sends and other programs may have taken the space that was free when the file was made.
static td_code write_at(const td_file *file, int fd, uint64_t place, td_span data,
                        td_error *error) {
  enum { MOST_ATTEMPTS = 16, PARTIAL_BLOCKS = 8 << 10 };
  struct space space = {td_file_device_of(file), data.size + PARTIAL_BLOCKS};
  for (unsigned attempts = 1;; attempts++) {
    td_code code = td_write_fully(fd, place, data.data, data.size, error);
    if (code != TD_RESOURCE_EXHAUSTED || attempts == MOST_ATTEMPTS || lack_of_space(&space) == 0 ||
        !make_space(&space))
      return code;
  }
}

// This check only serves to refuse a bundle before its data has been sent. A write may still find
// the disk full.
static td_code check_free_space(td_file_device *self, td_bundle *bundle, td_error *error) {
  if (make_space(&(struct space){self, bundle->size})) return TD_OK;
  return td_fail(error, TD_RESOURCE_EXHAUSTED,
                 "%s is full: the bundle needs %s, and its file system has %s left",
                 self->device.short_name, td_format_size(bundle->size).text,
                 td_format_size(td_folder_space(&self->folder).free).text);
}

static uint64_t lack_of_descriptors(void *subject) {
  const td_file_device *self = subject;
  return self->open_erased > self->descriptor_budget;
}

td_file_name td_file_partial_name(td_file_device *device) {
  td_file_name name;
  snprintf(name.text, sizeof name.text, "%" PRIu64 TD_PARTIAL_SUFFIX,
           (uint64_t)++device->partial_count);
  return name;
}

// Within the budget the file stays open, which is the surest way to hear of a failed write-back.
static void begin_writing(td_file *file, int fd) {
  td_file_device *self = td_file_device_of(file);
  file->fd = fd;
  file->state = TD_FILE_PARTIAL;
  if (++self->open_partials > self->descriptor_budget) td_file_close_partial(file);
}

void td_file_end_writing(td_file *file) {
  if (file->mapping) munmap(file->mapping, file->size);
  td_old_file_free(file->spare);
  file->mapping = NULL;
  file->spare = NULL;
  td_bytes_fini(&file->header);
  td_file_close_partial(file);
}

static td_code create_partial(td_file_device *self, td_file *file, td_error *error) {
  file->name = td_file_partial_name(self);
  int fd;
  td_code code = td_folder_create(&self->folder, file->name.text, &fd, error);
  if (code == TD_NOT_FOUND) {
    TD_TRY(td_file_device_mend(self, error));
    code = td_folder_create(&self->folder, file->name.text, &fd, error);
  }
  if (code == TD_OK) begin_writing(file, fd);
  return code;
}

static void adopt_spare(td_file *file, td_old_file *spare) {
  file->spare = spare;
  file->name = spare->name;
  file->placement.room = spare->room;
  begin_writing(file, spare->fd);
}

static td_code lay_out(td_file *file, const td_bundle *bundle, td_error *error) {
  uint64_t *places = file->placement.places;
  TD_TRY(td_stored_draft(bundle, file->checksum_count, &file->header, places, error));
  for (size_t i = 0; i < bundle->count; i++)
    places[i] += file->header.size;
  file->size = td_add(file->header.size, bundle->size);
  return TD_OK;
}

// Gives a large file on a tmpfs its size, where it had `old_size` before. Making huge pages takes
// as long as filling them, so all but the first are made as their data comes.
static td_code resize(td_file *file, uint64_t old_size, td_error *error) {
  int fd;
  TD_TRY(td_file_open_partial(file, &fd, error));
  td_code code =
      ftruncate(fd, (off_t)file->size) == 0 ? TD_OK : td_fail_errno(error, errno, "cannot resize");
  file->small_from = td_round_up(old_size + 1, TD_HUGE_PAGE_SIZE);
  if (code == TD_OK) td_file_make_huge(fd, old_size, td_min(file->small_from, file->size));
  if (fd != file->fd) close(fd);
  if (code) return td_file_blame(file, code, error);
  file->placement.device->used -= file->placement.room - file->size;
  file->placement.room = file->size;
  return TD_OK;
}

static td_code create_file(td_bundle *bundle, td_error *error) {
  td_file_device *self = (td_file_device *)bundle->device;
  td_old_file *spare = td_old_files_take(&self->old_files, bundle);
  // Checking first avoids allocating checksums for a bundle that could never fit.
  if (!spare) TD_TRY(check_free_space(self, bundle, error));
  td_file *file =
      td_file_create(bundle, self->has_checksums ? td_block_count(bundle->size) : 0, error);
  if (spare && file) adopt_spare(file, spare);
  if (spare && !file) td_old_files_discard(&self->old_files, spare);
  return file ? lay_out(file, bundle, error) : TD_RESOURCE_EXHAUSTED;
}

static td_code reserve(td_bundle *bundle, td_error *error) {
  td_file_device *self = (td_file_device *)bundle->device;
  // The new version will leave an erased file open, so stalled readers of such files give way.
  td_device_make_room(&(td_shortage){&self->device, lack_of_descriptors, self, true});
  TD_TRY(create_file(bundle, error));
  td_file *file = td_file_of(bundle);
  uint64_t old_size = file->placement.room;
  if (file->size > old_size)
    TD_TRY(td_placement_claim(&file->placement, file->size - old_size, error));
  if (!file->spare) TD_TRY(create_partial(self, file, error));
  bool is_paged = !self->is_durable && bundle->size >= TD_LEAST_SPARE_SIZE;
  return is_paged && file->size != old_size ? resize(file, old_size, error) : TD_OK;
}

void td_file_make_all_huge(td_file *file, int fd) {
  if (file->small_from) td_file_make_huge(fd, file->small_from, file->size);
  file->small_from = 0;
}

// A page becomes huge when its first byte is about to be written.
static void make_huge_ahead(const td_file *file, int fd, td_device_run run) {
  uint64_t start = td_max(td_round_up(run.place, TD_HUGE_PAGE_SIZE), file->small_from);
  uint64_t end = td_min(td_round_up(run.place + run.size, TD_HUGE_PAGE_SIZE), file->size);
  if (file->small_from) td_file_make_huge(fd, start, end);
}

static td_code write_runs(const td_file *file, int fd, uint64_t offset, td_span data,
                          td_error *error) {
  while (data.size > 0) {
    td_device_run run = td_placement_run(&file->placement, offset, data.size);
    make_huge_ahead(file, fd, run);
    TD_TRY(write_at(file, fd, run.place, td_span_take(&data, run.size), error));
    // The disk can start on this run while the rest is still arriving.
    if (td_file_device_of(file)->is_durable && run.size >= TD_BLOCK_SIZE)
      sync_file_range(fd, (off_t)run.place, (off_t)run.size, SYNC_FILE_RANGE_WRITE);
    offset += run.size;
  }
  return TD_OK;
}

// A block that no one write covers keeps 0 as its checksum, until the commit reads it back.
static void sum_whole_blocks(td_file *file, uint64_t stream_size, uint64_t offset, td_span data) {
  for (size_t number = td_block_count(offset); number < file->checksum_count; number++) {
    uint64_t start = (uint64_t)number * TD_BLOCK_SIZE;
    uint64_t size = td_min(stream_size - start, TD_BLOCK_SIZE);
    if (start + size > offset + data.size) return;
    file->checksums[number] = td_hash(data.data + (start - offset), size, 0);
  }
}

static td_code write_slice(td_bundle *bundle, td_slice slice, const void *data, td_error *error) {
  td_file *file = td_file_of(bundle);
  uint64_t offset = td_stream_offset(bundle, slice);
  td_span bytes = {data, slice.size};
  sum_whole_blocks(file, bundle->size, offset, bytes);
  int fd;
  td_code code = td_file_open_partial(file, &fd, error);
  if (code == TD_OK) code = write_runs(file, fd, offset, bytes, error);
  if (fd != file->fd) td_close(fd);
  return td_file_blame(file, code, error);
}

static td_code write_header(const td_bundle *bundle, int fd, td_error *error) {
  td_file *file = td_file_of(bundle);
  TD_TRY(td_file_sum_other_blocks(bundle, fd, error));
  td_stored_seal(&file->header, bundle, file->checksums, file->checksum_count);
  TD_TRY(write_at(file, fd, 0, td_bytes_span(&file->header), error));
  if (!td_file_device_of(file)->is_durable || fdatasync(fd) == 0) return TD_OK;
  return td_fail_errno(error, errno, "cannot sync");
}

static td_code seal(const td_bundle *bundle, td_error *error) {
  td_file *file = td_file_of(bundle);
  int fd;
  TD_TRY(td_file_open_partial(file, &fd, error));
  td_code code = write_header(bundle, fd, error);
  if (fd != file->fd) close(fd);
  return code;
}

static td_code publish(td_file *file, td_file_name name, td_error *error) {
  td_file_device *self = td_file_device_of(file);
  if (renameat(self->folder.fd, file->name.text, self->folder.fd, name.text) != 0)
    return td_fail_errno(error, errno, "cannot rename");
  td_code code = self->is_durable ? td_folder_sync(&self->folder, error) : TD_OK;
  // A send that was refused must not turn up after a restart.
  if (code) unlinkat(self->folder.fd, name.text, 0);
  return code;
}

static td_code commit(td_bundle *bundle, td_error *error) {
  td_file *file = td_file_of(bundle);
  td_file_name name = td_file_name_of(bundle, file->is_link);
  if (!file->is_link) TD_TRY(td_file_blame(file, seal(bundle, error), error));
  TD_TRY(td_file_blame(file, publish(file, name, error), error));
  td_file_end_writing(file);
  file->committed_at = td_steady_now();
  file->name = name;
  file->state = TD_FILE_CURRENT;
  return TD_OK;
}

static void locate(const td_bundle *bundle, td_location *out_location) {
  const td_file *file = td_file_of(bundle);
  snprintf(out_location->path, sizeof out_location->path, "%s/%s", td_file_folder(file)->path,
           file->name.text);
  out_location->size = file->size;
}

static void reclaim(td_device *device, bool is_short) {
  td_old_files_sweep(&((td_file_device *)device)->old_files, is_short);
}

static void destroy(td_device *device) {
  td_file_device *self = (td_file_device *)device;
  td_old_files_fini(&self->old_files);
  td_folder_close(&self->damaged);
  td_folder_close(&self->folder);
  pthread_mutex_destroy(&self->lock);
  td_deallocate(NULL, self, sizeof *self);
}

static bool has_leases(const td_folder *folder) {
  int fd = openat(folder->fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  bool is_granted = fd >= 0 && td_file_lease(fd, F_WRLCK) == TD_LEASE_GRANTED;
  td_close(fd);
  return is_granted;
}

td_code td_file_device_create(td_device_context *context, const td_file_options *options,
                              td_device **out_device, td_error *error) {
  static const td_device_ops ops = {
      .reserve = reserve,
      .write = write_slice,
      .share = td_file_share,
      .commit = commit,
      .read = td_file_read,
      .check = td_file_verify,
      .erase = td_file_erase,
      .locate = locate,
      .room_to_gain = td_file_room_to_gain,
      .discard = td_file_discard,
      .reclaim = reclaim,
      .lend = td_file_lend,
      .take_back = td_file_take_back,
      .find_old_data = td_file_find_old_data,
      .capacity = td_device_own_capacity,
      .destroy = destroy,
  };
  td_file_device *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  td_device_init(&self->device, &ops, context, options->type, options->index);
  self->device.persistence = options->persistence;
  self->parent = options->is_mendable ? options->parent : NULL;
  self->descriptor_budget = td_file_limit() / 32;
  td_old_files_init(&self->old_files, &self->device, &self->folder, self->descriptor_budget);
  self->has_checksums = options->has_checksums;
  self->device.is_on_disk = self->is_durable = options->is_durable;
  self->device.reads_at_once = !options->has_checksums;
  self->damaged.fd = -1;
  pthread_mutex_init(&self->lock, NULL);
  td_code code = td_folder_open(&self->folder, options->parent, options->folder_name, error);
  if (code == TD_OK) code = td_folder_open(&self->damaged, &self->folder, "damaged", error);
  if (code) {
    destroy(&self->device);
    return code;
  }
  self->device.lends_files = !self->has_checksums && has_leases(&self->folder);
  self->device.limit = options->limit
                           ? options->limit
                           : td_min(options->default_limit, td_folder_space(&self->folder).size);
  *out_device = &self->device;
  return TD_OK;
}
