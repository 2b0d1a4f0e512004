// A file is written under a temporary name, header last, and renamed when it is whole. Its name has
// its version, so a replace never overwrites: whichever files a crash leaves, the highest wins.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/units.h"
#include "device/file_internal.h"

static td_code blame_device(const td_file *file, td_code code, td_error *error) {
  return code ? td_wrap(error, code, "%s", file->placement.device->short_name) : TD_OK;
}

td_file *td_file_create(td_bundle *bundle, size_t checksum_count, td_error *error) {
  td_file *file =
      td_placement_create(bundle, sizeof *file + checksum_count * sizeof(uint64_t), error);
  if (!file) return NULL;
  file->fd = -1;
  file->header.allocator = td_device_allocator(bundle->device);
  file->checksum_count = checksum_count;
  return file;
}

static uint64_t free_space(const td_folder *folder) {
  struct statvfs status;
  if (fstatvfs(folder->fd, &status) != 0 || status.f_blocks == 0) return UINT64_MAX;
  return td_multiply(status.f_bavail, status.f_frsize);
}

// Only a courtesy, to refuse before the data has been sent. A write may still find the disk full.
static td_code check_free_space(td_file_device *self, uint64_t size, td_error *error) {
  if (free_space(&self->folder) >= size) return TD_OK;
  td_janitor_drain(&self->device.context->janitor);
  uint64_t space = free_space(&self->folder);
  if (space >= size) return TD_OK;
  return td_fail(error, TD_RESOURCE_EXHAUSTED,
                 "%s is full: the bundle needs %s, and its file system has %s left",
                 self->device.short_name, td_format_size(size).text, td_format_size(space).text);
}

static td_code reserve(td_bundle *bundle, td_error *error) {
  td_file_device *self = (td_file_device *)bundle->device;
  // This spares us the checksums of a bundle that could never fit.
  TD_TRY(check_free_space(self, bundle->size, error));
  td_file *file =
      td_file_create(bundle, self->has_checksums ? td_block_count(bundle->size) : 0, error);
  if (!file) return TD_RESOURCE_EXHAUSTED;
  uint64_t *places = file->placement.places;
  TD_TRY(td_stored_draft(bundle, file->checksum_count, &file->header, places, error));
  for (size_t i = 0; i < bundle->count; i++)
    places[i] += file->header.size;
  file->size = td_add(file->header.size, bundle->size);
  TD_TRY(td_placement_claim(&file->placement, file->size, error));

  snprintf(file->name.text, sizeof file->name.text, "%" PRIu64 TD_PARTIAL_SUFFIX,
           (uint64_t)++self->partial_count);
  TD_TRY(td_folder_create(&self->folder, file->name.text, &file->fd, error));
  file->state = TD_FILE_PARTIAL;
  return TD_OK;
}

static td_code write_stream(td_bundle *bundle, uint64_t offset, const void *data, size_t size,
                            td_error *error) {
  td_file *file = td_file_of(bundle);
  const uint8_t *bytes = data;
  for (size_t done = 0; done < size && file->checksum_count > 0; done += TD_BLOCK_SIZE)
    file->checksums[(offset + done) / TD_BLOCK_SIZE] =
        td_hash(bytes + done, td_min(size - done, TD_BLOCK_SIZE), 0);
  for (size_t done = 0; done < size;) {
    td_device_run run = td_placement_run(&file->placement, offset + done, size - done);
    TD_TRY(blame_device(file, td_write_fully(file->fd, run.place, bytes + done, run.size, error),
                        error));
    // The disk can start on this while the rest is still arriving.
    if (td_file_device_of(file)->is_durable && run.size >= TD_BLOCK_SIZE)
      sync_file_range(file->fd, (off_t)run.place, (off_t)run.size, SYNC_FILE_RANGE_WRITE);
    done += run.size;
  }
  return TD_OK;
}

static td_code publish(td_file *file, td_file_name name, td_error *error) {
  td_file_device *self = td_file_device_of(file);
  TD_TRY(td_write_fully(file->fd, 0, file->header.data, file->header.size, error));
  if (self->is_durable && fdatasync(file->fd) != 0)
    return td_fail_errno(error, errno, "cannot sync");
  if (renameat(self->folder.fd, file->name.text, self->folder.fd, name.text) != 0)
    return td_fail_errno(error, errno, "cannot rename");
  td_code code = self->is_durable ? td_folder_sync(&self->folder, error) : TD_OK;
  // A send that was refused must not turn up after a restart.
  if (code) unlinkat(self->folder.fd, name.text, 0);
  return code;
}

static td_code commit(td_bundle *bundle, td_error *error) {
  td_file *file = td_file_of(bundle);
  td_file_name name = td_file_name_of(td_bundle_name(bundle), bundle->version);
  td_stored_seal(&file->header, bundle, file->checksums, file->checksum_count);
  TD_TRY(blame_device(file, publish(file, name, error), error));
  td_bytes_fini(&file->header);
  close(file->fd);
  file->fd = -1;
  file->name = name;
  file->state = TD_FILE_CURRENT;
  return TD_OK;
}

// A damaged file is never deleted. It only gets a name that a restart passes over.
static td_code unname(td_file *file, bool is_replaced, td_error *error) {
  const td_folder *folder = td_file_folder(file);
  const char *name = file->name.text;
  bool is_damaged = file->placement.is_damaged;
  if (!is_damaged && file->fd < 0) file->fd = openat(folder->fd, name, O_RDONLY | O_CLOEXEC);
  // A taker is about to read it. After a replace, a stale file would be worse than a failed reader.
  if (!is_damaged && file->fd < 0 && errno != ENOENT && !is_replaced)
    return td_fail_errno(error, errno, "cannot open %s", name);
  if ((is_damaged ? td_folder_retire(folder, name) : unlinkat(folder->fd, name, 0)) != 0 &&
      errno != ENOENT) {
    td_code code = td_fail_errno(error, errno, "cannot remove %s", name);
    td_close(file->fd);
    file->fd = -1;
    return code;
  }
  file->state = TD_FILE_ERASED;
  return TD_OK;
}

static td_code erase(td_bundle *bundle, const td_bundle *successor, td_error *error) {
  td_file *file = td_file_of(bundle);
  td_file_device *self = td_file_device_of(file);
  pthread_mutex_lock(&self->lock);
  td_code code = unname(file, successor != NULL, error);
  file->lingers = code && successor;
  pthread_mutex_unlock(&self->lock);
  // If a power cut brings it back beside a later version, that wins, and whatever removes that from
  // this folder syncs them both.
  bool is_harmless = successor && successor->device == bundle->device && !file->is_set_aside;
  if (code == TD_OK && self->is_durable && !is_harmless)
    code = td_folder_sync(td_file_folder(file), error);
  return blame_device(file, code, error);
}

static void locate(const td_bundle *bundle, td_location *out_location) {
  const td_file *file = td_file_of(bundle);
  snprintf(out_location->path, sizeof out_location->path, "%s/%s", td_file_folder(file)->path,
           file->name.text);
  out_location->size = file->size;
}

// Or the file would outlast its name's removal, and come back at a restart.
static void erase_again(td_file *file) {
  td_error error;
  if (unname(file, true, &error) || td_folder_sync(td_file_folder(file), &error))
    td_device_notice(file->placement.device->context, &error);
}

// Closing an unlinked file is what frees its pages.
static void discard(td_placement *placement) {
  td_file *file = (td_file *)placement;
  if (file->lingers) erase_again(file);
  if (file->state == TD_FILE_PARTIAL)
    unlinkat(td_file_device_of(file)->folder.fd, file->name.text, 0);
  td_close(file->fd);
  td_bytes_fini(&file->header);
}

static void destroy(td_device *device) {
  td_file_device *self = (td_file_device *)device;
  td_folder_close(&self->damaged);
  td_folder_close(&self->folder);
  pthread_mutex_destroy(&self->lock);
  td_deallocate(NULL, self, sizeof *self);
}

static uint64_t file_system_size(const td_folder *folder) {
  struct statvfs status;
  if (fstatvfs(folder->fd, &status) != 0 || status.f_blocks == 0) return INT64_MAX;
  return td_multiply(status.f_blocks, status.f_frsize);
}

td_code td_file_device_create(td_device_context *context, const td_file_options *options,
                              td_device **out_device, td_error *error) {
  static const td_device_ops ops = {
      .reserve = reserve,
      .write = write_stream,
      .commit = commit,
      .read = td_file_read,
      .check = td_file_verify,
      .erase = erase,
      .locate = locate,
      .discard = discard,
      .capacity = td_device_own_capacity,
      .destroy = destroy,
  };
  td_file_device *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  td_device_init(&self->device, &ops, context, options->type, options->index);
  self->has_checksums = options->has_checksums;
  self->is_durable = options->is_durable;
  self->damaged.fd = -1;
  pthread_mutex_init(&self->lock, NULL);
  td_code code = td_folder_open(&self->folder, options->parent, options->folder_name, error);
  if (code == TD_OK) code = td_folder_open(&self->damaged, &self->folder, "damaged", error);
  if (code) {
    destroy(&self->device);
    return code;
  }
  self->device.limit = options->limit ? options->limit : file_system_size(&self->folder);
  *out_device = &self->device;
  return TD_OK;
}

td_code td_file_device_sync(td_device *device, td_error *error) {
  const td_folder *folder = &((td_file_device *)device)->folder;
  if (syncfs(folder->fd) == 0) return TD_OK;
  return td_fail_errno(error, errno, "cannot sync the file system of %s", folder->path);
}
