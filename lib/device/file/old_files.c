#include "device/file/old_files.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "device/file/pages.h"

enum { MOST_SPARES = 64, LEAST_PATIENCE = 10000000, MOST_PATIENCE = 600000000 };

static size_t size_of(size_t owner_length) {
  return sizeof(td_old_file) + owner_length + 1;
}

static td_old_file *create(const char *owner) {
  td_old_file *file = td_allocate(NULL, size_of(strlen(owner)), NULL);
  if (!file) return NULL;
  *file = (td_old_file){.fd = -1, .allocated = size_of(strlen(owner))};
  memcpy(file->owner, owner, strlen(owner) + 1);
  return file;
}

void td_old_file_free(td_old_file *file) {
  if (file) td_deallocate(NULL, file, file->allocated);
}

// Closing an unlinked file is what frees its pages.
void td_old_files_discard(td_old_files *files, td_old_file *file) {
  if (*file->name.text) unlinkat(files->folder->fd, file->name.text, 0);
  if (file->fd >= 0) close(file->fd);
  files->device->used -= file->room;
  td_old_file_free(file);
}

// The functions up to td_old_files_init are called with the lock held.

static void set_state(td_old_files *self, td_old_file *file, td_old_file_state state) {
  TD_ASSERT(td_is_locked(&self->lock));
  if (file->state == TD_OLD_FILE_HELD) self->device->held -= file->room;
  if (file->state == TD_OLD_FILE_SPARE) self->device->spare -= file->room;
  file->state = state;
  if (state == TD_OLD_FILE_HELD) self->device->held += file->room;
  if (state == TD_OLD_FILE_SPARE) self->device->spare += file->room;
}

static void unlist(td_old_files *self, td_old_file *file) {
  set_state(self, file, TD_OLD_FILE_BUSY);
  LIST_REMOVE(file, link);
  *(file->patience ? &self->named_count : &self->unnamed_count) -= 1;
}

static void destroy(td_old_files *self, td_old_file *file) {
  unlist(self, file);
  td_old_files_discard(self, file);
}

// Someone may have made a link of their own to the file, or deleted its name.
static bool has_only_its_name(const td_old_files *self, const td_old_file *file) {
  struct stat status;
  return fstatat(self->folder->fd, file->name.text, &status, 0) == 0 && status.st_nlink == 1 &&
         (uint64_t)status.st_size == file->room;
}

// A reader that looked up the file's old path just before it went may still open it. With the
// header spoilt, that reader gets an error and no torn data. Returns whether the file is a spare.
static bool review(td_old_files *self, td_old_file *file) {
  td_lease lease = td_file_lease(file->fd, F_WRLCK);
  if (lease == TD_LEASE_CONTESTED) {
    set_state(self, file, TD_OLD_FILE_HELD);
    return false;
  }
  static const uint8_t no_header[sizeof(uint64_t)];
  if (lease != TD_LEASE_GRANTED || !file->patience || !has_only_its_name(self, file) ||
      pwrite(file->fd, no_header, sizeof no_header, 0) < 0 ||
      fcntl(file->fd, F_SETLEASE, F_UNLCK)) {
    destroy(self, file);
    return false;
  }
  if (file->state != TD_OLD_FILE_SPARE) file->expires = td_steady_now() + file->patience;
  set_state(self, file, TD_OLD_FILE_SPARE);
  return true;
}

static td_old_file *find_one_to_blank(td_old_files *self) {
  td_old_file *file;
  LIST_FOREACH (file, &self->named, link) {
    if (file->state == TD_OLD_FILE_SPARE && file->wants_blanking && file->version) break;
  }
  return file;
}

// This lets go of the lock while it works. The room counts as spare meanwhile.
static void blank_spares(td_old_files *self) {
  for (td_old_file *file; (file = find_one_to_blank(self));) {
    if (!review(self, file)) continue;
    file->state = TD_OLD_FILE_BUSY;
    self->blanking_count++;
    pthread_mutex_unlock(&self->lock);
    // This thread may have preempted the commit that woke it, whose reply would then have to wait.
    sched_yield();
    bool is_blank = td_file_blank(file->fd, file->room);
    pthread_mutex_lock(&self->lock);
    self->blanking_count--;
    pthread_cond_broadcast(&self->has_blanked);
    file->state = TD_OLD_FILE_SPARE;
    file->version = 0;
    if (!is_blank) destroy(self, file);
  }
}

static void report_overflow(td_old_files *self) {
  td_error notice;
  td_error_set(&notice,
               "readers hold more than %zu old versions on %s, and the rest are not counted; "
               "raise the limit on open files",
               self->capacity, self->device->short_name);
  if (!self->has_overflowed) td_device_notice(self->device->context, &notice);
  self->has_overflowed = true;
}

static td_old_file *list_unnamed(td_old_files *self) {
  td_old_file *file = self->unnamed_count < self->capacity ? create("") : NULL;
  if (!file) return NULL;
  LIST_INSERT_HEAD(&self->unnamed, file, link);
  self->unnamed_count++;
  return file;
}

static void sweep_list(td_old_files *self, struct td_old_file_list *list, uint64_t now) {
  for (td_old_file *file = LIST_FIRST(list), *next; file; file = next) {
    next = LIST_NEXT(file, link);
    bool is_spare =
        file->state == TD_OLD_FILE_HELD ? review(self, file) : file->state == TD_OLD_FILE_SPARE;
    if (is_spare && file->expires <= now && review(self, file)) destroy(self, file);
  }
}

static bool suits(const td_old_files *self, const td_old_file *file, const td_bundle *bundle) {
  bool is_for_any = file->is_disowned && !self->device->context->keeps_names_apart;
  uint64_t size = bundle->size;
  return file->state != TD_OLD_FILE_BUSY &&
         (is_for_any || strcmp(file->owner, td_bundle_name(bundle)) == 0) &&
         td_max(file->room, size) - td_min(file->room, size) <= size / 8;
}

static td_old_file *take(td_old_files *self, const td_bundle *bundle, bool is_disowned) {
  for (td_old_file *file = LIST_FIRST(&self->named), *next; file; file = next) {
    next = LIST_NEXT(file, link);
    if (file->is_disowned != is_disowned || !suits(self, file, bundle) || !review(self, file))
      continue;
    unlist(self, file);
    return file;
  }
  return NULL;
}

void td_old_files_init(td_old_files *files, td_device *device, const td_folder *folder,
                       size_t capacity) {
  *files = (td_old_files){.device = device,
                          .folder = folder,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_blanked = PTHREAD_COND_INITIALIZER,
                          .capacity = capacity};
}

void td_old_files_fini(td_old_files *files) {
  pthread_mutex_lock(&files->lock);
  while (!LIST_EMPTY(&files->named))
    destroy(files, LIST_FIRST(&files->named));
  while (!LIST_EMPTY(&files->unnamed))
    destroy(files, LIST_FIRST(&files->unnamed));
  pthread_mutex_unlock(&files->lock);
}

// A name that is replaced at a steady pace is due again after about as long as its last version
// lasted.
td_old_file *td_old_files_expect(td_old_files *files, const td_bundle *bundle, uint64_t age,
                                 bool wants_blanking) {
  pthread_mutex_lock(&files->lock);
  bool has_room = files->named_count < td_min(files->capacity, MOST_SPARES);
  td_old_file *file = has_room ? create(td_bundle_name(bundle)) : NULL;
  if (file) {
    file->patience = td_min(td_max(2 * age, LEAST_PATIENCE), MOST_PATIENCE);
    file->version = bundle->version;
    file->wants_blanking = wants_blanking;
    LIST_INSERT_HEAD(&files->named, file, link);
    files->named_count++;
  }
  pthread_mutex_unlock(&files->lock);
  return file;
}

void td_old_files_forget(td_old_files *files, td_old_file *file) {
  pthread_mutex_lock(&files->lock);
  destroy(files, file);
  pthread_mutex_unlock(&files->lock);
}

void td_old_files_add(td_old_files *files, td_old_file *expected, int fd, uint64_t room) {
  pthread_mutex_lock(&files->lock);
  td_old_file *file = expected ? expected : list_unnamed(files);
  if (file) {
    file->fd = fd;
    file->room = room;
    review(files, file);
    blank_spares(files);
  } else {
    if (td_file_lease(fd, F_WRLCK) == TD_LEASE_CONTESTED) report_overflow(files);
    close(fd);
    files->device->used -= room;
  }
  pthread_mutex_unlock(&files->lock);
}

void td_old_files_disown(td_old_files *files, const char *name) {
  pthread_mutex_lock(&files->lock);
  td_old_file *file;
  LIST_FOREACH (file, &files->named, link) {
    if (strcmp(file->owner, name) != 0) continue;
    file->is_disowned = true;
    file->wants_blanking = true;
    file->patience = LEAST_PATIENCE;
    file->expires = td_min(file->expires, td_steady_now() + LEAST_PATIENCE);
  }
  pthread_mutex_unlock(&files->lock);
}

td_old_file *td_old_files_take(td_old_files *files, const td_bundle *bundle) {
  if (bundle->size < TD_LEAST_SPARE_SIZE) return NULL;
  pthread_mutex_lock(&files->lock);
  td_old_file *file = take(files, bundle, false);
  if (!file) file = take(files, bundle, true);
  pthread_mutex_unlock(&files->lock);
  if (!file || !file->is_disowned || !file->version) return file;
  file->version = 0;
  if (td_file_blank(file->fd, file->room)) return file;
  td_old_files_discard(files, file);
  return NULL;
}

void td_old_files_sweep(td_old_files *files, bool is_short) {
  pthread_mutex_lock(&files->lock);
  while (is_short && files->blanking_count > 0)
    pthread_cond_wait(&files->has_blanked, &files->lock);
  uint64_t now = is_short ? UINT64_MAX : td_steady_now();
  sweep_list(files, &files->unnamed, now);
  sweep_list(files, &files->named, now);
  blank_spares(files);
  pthread_mutex_unlock(&files->lock);
}
