#include "store/restart/saving.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/units.h"
#include "store/internal.h"

void td_saving_init(td_saving *saving) {
  *saving = (td_saving){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void td_saving_fini(td_saving *saving) {
  pthread_mutex_destroy(&saving->lock);
}

// The room

// A margin spares most sends the wait for the file system.
static uint64_t with_margin(uint64_t needed) {
  return needed + needed / 8 + (256 << 10);
}

// Unlike the devices' files, this one is not for the daemon's group to read.
static td_code open_room(td_saving *self, int *out_fd, td_error *error) {
  *out_fd = openat(self->folder->fd, TD_ROOM_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                   S_IRUSR | S_IWUSR);
  return *out_fd >= 0 ? TD_OK : td_fail_on_path("make a file in", self->folder->path, error);
}

static off_t file_size_for(uint64_t room) {
  return (off_t)(sizeof(td_snapshot_header) + room);
}

// Returns an errno. What a failed attempt has taken is given back.
static int allocate_room(td_saving *self, int fd, uint64_t room) {
  off_t before = file_size_for(self->room);
  int errnum = posix_fallocate(fd, before, file_size_for(room) - before);
  if (errnum == 0) self->room = room;
  return errnum && ftruncate(fd, before) != 0 ? errno : errnum;
}

static td_code grow_room(td_saving *self, int fd, uint64_t needed, td_error *error) {
  if (needed <= self->room || allocate_room(self, fd, with_margin(needed)) == 0) return TD_OK;
  int errnum = allocate_room(self, fd, needed);
  if (errnum == 0) return TD_OK;
  return td_fail_errno(error, errnum, "cannot keep %s in %s for saving the CPU bundles at a stop",
                       td_format_size(needed).text, td_quote(self->folder->path).text);
}

static td_code remove_file(const td_saving *self, const char *name, td_error *error) {
  if (unlinkat(self->folder->fd, name, 0) == 0 || errno == ENOENT) return TD_OK;
  return td_fail_errno(error, errno, "cannot remove %s/%s", self->folder->path, name);
}

// The room's file has been made by now, so there is no moment at which a loss would go untold.
static td_code retire(td_saving *self, td_error *error) {
  if (self->has_room_file && !self->must_retire) return TD_OK;
  self->has_room_file = true;
  self->must_retire = true;
  TD_TRY(remove_file(self, TD_SNAPSHOT_FILE, error));
  self->is_saved = false;
  TD_TRY(td_folder_sync(self->folder, error));
  self->must_retire = false;
  return TD_OK;
}

td_code td_saving_fail_closed(td_error *error) {
  return td_fail(error, TD_UNAVAILABLE, "the store has been saved and closed");
}

td_code td_saving_prepare(td_store *store, uint64_t needed, bool takes_room, td_error *error) {
  td_saving *saving = &store->saving;
  pthread_mutex_lock(&saving->lock);
  pthread_mutex_lock(&store->lock);
  bool is_closed = store->is_closed;
  pthread_mutex_unlock(&store->lock);
  int fd = -1;
  td_code code = is_closed ? td_saving_fail_closed(error) : open_room(saving, &fd, error);
  if (code == TD_OK) code = retire(saving, error);
  td_code grown = code ? code : grow_room(saving, fd, needed, error);
  td_close(fd);
  pthread_mutex_unlock(&saving->lock);
  return takes_room ? grown : code;
}

void td_saving_trim(td_store *store) {
  td_saving *self = &store->saving;
  pthread_mutex_lock(&self->lock);
  pthread_mutex_lock(&store->lock);
  uint64_t before = self->room;
  self->room = td_min(before, with_margin(self->needed));
  pthread_mutex_unlock(&store->lock);
  int fd = -1;
  if (self->room < before &&
      (open_room(self, &fd, NULL) || ftruncate(fd, file_size_for(self->room)) != 0))
    self->room = before;
  td_close(fd);
  pthread_mutex_unlock(&self->lock);
}

// The snapshot

static td_code write_bundle(void *writer, td_bundle *bundle, td_error *error) {
  if (bundle->device->persistence != TD_OUTLIVES_STOP) return TD_OK;
  return td_snapshot_write(writer, bundle, (unsigned)bundle->device->spec.index, error);
}

static td_code fill_room(td_store *store, int fd, td_error *error) {
  td_snapshot_writer writer;
  td_snapshot_writer_init(&writer, fd);
  td_code code = td_store_visit(store, write_bundle, &writer, error);
  if (code == TD_OK) code = td_snapshot_finish(&writer, error);
  td_snapshot_writer_fini(&writer);
  return code == TD_OK && fdatasync(fd) != 0 ? td_fail_errno(error, errno, "cannot sync") : code;
}

static td_code write_snapshot(td_store *store, td_error *error) {
  td_saving *self = &store->saving;
  int fd;
  TD_TRY(open_room(self, &fd, error));
  td_code code = fill_room(store, fd, error);
  close(fd);
  TD_TRY(code);
  if (renameat(self->folder->fd, TD_ROOM_FILE, self->folder->fd, TD_SNAPSHOT_FILE) != 0)
    return td_fail_errno(error, errno, "cannot rename");
  self->is_saved = self->must_retire = true;
  return TD_OK;
}

static td_code save(td_store *store, td_error *error) {
  td_saving *self = &store->saving;
  if (td_store_unsaved_size(store) > 0)
    TD_TRY(write_snapshot(store, error));
  else if (self->has_room_file)
    TD_TRY(remove_file(self, TD_ROOM_FILE, error));
  else
    return TD_OK;
  self->has_room_file = false;
  self->room = 0;
  return td_folder_sync(self->folder, error);
}

td_code td_saving_save(td_store *store, td_error *error) {
  pthread_mutex_lock(&store->saving.lock);
  td_code code = save(store, error);
  pthread_mutex_unlock(&store->saving.lock);
  return code;
}
