// The end of a file: it loses its name when its version is erased, and its room once that version
// has no readers.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "device/file/internal.h"
#include "device/file/pages.h"

// Of a file that an earlier run made, it is not known.
static bool may_have_had_other_name(const td_file *file) {
  return file->shared || !file->committed_at;
}

// A file on a tmpfs cannot get a name again once it has none, so one that is to be reused takes a
// temporary name instead. Returns false if the file is not to be reused.
static bool retire(td_file *file, const td_bundle *bundle) {
  td_file_device *self = td_file_device_of(file);
  if (!self->device.lends_files || bundle->size < TD_LEAST_SPARE_SIZE ||
      file->state != TD_FILE_CURRENT || file->placement.is_damaged)
    return false;
  if (self->device.context->keeps_names_apart && may_have_had_other_name(file)) return false;
  bool is_timed = file->committed_at && !td_bundle_is_item(bundle);
  uint64_t age = is_timed ? td_steady_now() - file->committed_at : 0;
  td_old_file *retired = td_old_files_expect(&self->old_files, bundle, age, file->is_lent_blank);
  if (!retired) return false;
  td_file_name name = td_file_partial_name(self);
  int fd = openat(self->folder.fd, file->name.text, O_RDWR | O_CLOEXEC);
  if (fd < 0 || renameat(self->folder.fd, file->name.text, self->folder.fd, name.text) != 0) {
    td_close(fd);
    td_old_files_forget(&self->old_files, retired);
    return false;
  }
  retired->name = name;
  file->retired = retired;
  file->fd = fd;
  file->state = TD_FILE_ERASED;
  self->open_erased++;
  return true;
}

// A damaged file is never deleted. The file is only renamed, so that a restart passes over it.
static td_code unname(td_file *file, bool is_replaced, td_error *error) {
  if (file->state == TD_FILE_ERASED) return TD_OK;
  const td_folder *folder = td_file_folder(file);
  const char *name = file->name.text;
  bool is_damaged = file->placement.is_damaged;
  if (!is_damaged) file->fd = openat(folder->fd, name, O_RDONLY | O_CLOEXEC);
  // A file that was taken must stay readable, because the taker is about to read it. A file that
  // was replaced is unlinked regardless, because a stale file would be worse than a failed reader.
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
  td_file_device_of(file)->open_erased += file->fd >= 0;
  return TD_OK;
}

td_code td_file_erase(td_bundle *bundle, const td_bundle *successor, td_error *error) {
  td_file *file = td_file_of(bundle);
  td_file_device *self = td_file_device_of(file);
  pthread_mutex_lock(&self->lock);
  td_code code = retire(file, bundle) ? TD_OK : unname(file, successor != NULL, error);
  file->lingers = code && successor;
  pthread_mutex_unlock(&self->lock);
  // The file of a queue's item is left for the next push, as a replaced file is for the next send.
  if (!td_bundle_is_item(bundle) && (!successor || successor->device != bundle->device))
    td_old_files_disown(&self->old_files, td_bundle_name(bundle));
  // The folder needs no sync if the successor is on this device and keeps no older versions. Should
  // a power cut bring the old file back, the next start deletes it. Whatever removes the successor
  // syncs the folder, which makes both removals durable.
  bool is_harmless = successor && successor->keep == 1 && successor->device == bundle->device &&
                     !file->is_set_aside;
  if (code == TD_OK && self->is_durable && !is_harmless &&
      td_folder_sync(td_file_folder(file), error))
    code = TD_UNKNOWN; // The file is unlinked, so the code must not suggest a refusal.
  return td_file_blame(file, code, error);
}

// A file that a process has open or mapped keeps its room. The lease that tells ends with the
// close, and the device's lock keeps the daemon's own opens from meeting it.
uint64_t td_file_room_to_gain(const td_bundle *bundle, size_t versions) {
  const td_file *file = td_file_of(bundle);
  td_file_device *self = td_file_device_of(file);
  pthread_mutex_lock(&self->lock);
  size_t sharers = file->shared ? file->shared->references : 1;
  uint64_t room = file->shared ? file->shared->size : file->placement.room;
  int fd = openat(td_file_folder(file)->fd, file->name.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  bool is_held = fd >= 0 && td_file_lease(fd, F_WRLCK) == TD_LEASE_CONTESTED;
  td_close(fd);
  pthread_mutex_unlock(&self->lock);
  return is_held || sharers > versions ? 0 : room / sharers;
}

// A replaced file that could not be unlinked gets a second try. Otherwise the file would outlast
// the removal of its name, and come back at a restart.
static void erase_again(td_file *file) {
  td_error error;
  if (unname(file, true, &error) || td_folder_sync(td_file_folder(file), &error))
    td_device_notice(file->placement.device->context, &error);
}

// A borrower that wakes writes its pages anew, which on a full tmpfs would raise SIGBUS in it. So
// they must fit there even once the device has filled up to its limit.
static bool could_be_refilled(const td_file *file) {
  const td_device *device = file->placement.device;
  uint64_t unused = device->limit - td_min(device->used, device->limit);
  return td_folder_space(td_file_folder(file)).free >= td_add(unused, file->size);
}

// A file that was lent blank takes its room until the borrower lets go, since it has the only copy
// of the borrower's data. Any other borrower can do without the pages, and may have stalled.
// Returns a descriptor of a file that keeps its room, or -1.
static int recall(const td_file *file) {
  int fd = openat(td_file_folder(file)->fd, file->name.text, O_RDWR | O_CLOEXEC);
  if (fd < 0 || file->is_lent_blank || !could_be_refilled(file) ||
      fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)file->size) != 0)
    return fd;
  close(fd);
  return -1;
}

static void remove_partial(td_file *file) {
  td_file_device *self = td_file_device_of(file);
  const td_folder *folder = &self->folder;
  td_file_end_writing(file);
  int fd = file->is_lent ? recall(file) : -1;
  if (unlinkat(folder->fd, file->name.text, 0) != 0 && errno != ENOENT) {
    td_error error;
    td_error_set_errno(&error, errno, "cannot remove %s/%s, so it stays until the next start",
                       folder->path, file->name.text);
    td_device_notice(self->device.context, &error);
  }
  if (fd < 0) return;
  td_old_files_add(&self->old_files, NULL, fd, file->placement.room);
  file->placement.room = 0;
}

static void let_go_of_erased(td_file *file, bool is_last) {
  td_file_device *self = td_file_device_of(file);
  if (is_last) {
    td_old_files_add(&self->old_files, file->retired, file->fd, file->placement.room);
  } else {
    if (file->retired) td_old_files_forget(&self->old_files, file->retired);
    close(file->fd);
  }
  file->placement.room = 0;
  self->open_erased--;
}

void td_file_discard(td_placement *placement) {
  td_file *file = (td_file *)placement;
  if (file->lingers) erase_again(file);
  bool is_last = td_file_unshare(file);
  if (file->state == TD_FILE_PARTIAL)
    remove_partial(file);
  else if (file->fd >= 0)
    let_go_of_erased(file, is_last);
  td_bytes_fini(&file->header);
}
