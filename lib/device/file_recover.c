// What a file device finds in its folder at start-up.
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/numbers.h"
#include "device/file_internal.h"

struct recovery {
  td_file_device *device;
  const td_folder *folder;
  td_bundle_adopter *adopt;
  void *context;
};

// One file, while it is being loaded.
struct found {
  const char *file_name;
  td_file_name bundle_name; // As far as the file's name tells it.
  uint64_t version;
  int fd;
  td_bytes header;
  td_arena arena;
  td_stored stored;
};

static bool is_bundle_file(const td_folder *folder, const char *name, td_file_name *out_bundle_name,
                           uint64_t *out_version) {
  struct stat status;
  return td_file_name_parse(name, out_bundle_name, out_version) &&
         (fstatat(folder->fd, name, &status, 0) != 0 || S_ISREG(status.st_mode));
}

static td_code inspect(struct recovery *self, struct found *found, td_error *error) {
  found->fd = openat(self->folder->fd, found->file_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (found->fd < 0) return td_fail_errno(error, errno, "cannot open");
  TD_TRY(td_stored_read(found->fd, (uint64_t)lseek(found->fd, 0, SEEK_END), &found->header, error));
  TD_TRY(td_stored_parse(&found->header, td_device_allocator(&self->device->device), &found->arena,
                         &found->stored, error));
  const td_bundle *bundle = found->stored.bundle;
  if (strcmp(td_file_name_of(td_bundle_name(bundle), bundle->version).text, found->file_name) != 0)
    return td_fail(error, TD_DATA_LOSS, "its file holds another bundle than its name says");
  return td_file_check_size(found->fd, td_add(found->header.size, bundle->size), error);
}

static td_file *attach_file(struct recovery *self, const struct found *found, td_bundle *bundle,
                            size_t checksum_count, td_error *error) {
  bundle->device = &self->device->device;
  td_file *file = td_file_create(bundle, checksum_count, error);
  if (!file) return NULL;
  file->state = TD_FILE_CURRENT;
  snprintf(file->name.text, sizeof file->name.text, "%s", found->file_name);
  return file;
}

static td_code adopt_sound(struct recovery *self, const struct found *found, td_error *error) {
  const td_stored *stored = &found->stored;
  td_file *file = attach_file(self, found, stored->bundle, stored->checksum_count, error);
  if (!file) return TD_RESOURCE_EXHAUSTED;
  memcpy(file->checksums, stored->checksums, stored->checksum_count * sizeof(uint64_t));
  for (size_t i = 0; i < stored->bundle->count; i++)
    file->placement.places[i] = found->header.size + stored->offsets[i];
  file->size = found->header.size + stored->bundle->size;
  td_placement_count(&file->placement, file->size);
  return self->adopt(self->context, stored->bundle, error);
}

// `cause` is NULL for a file that was set aside before.
static td_code adopt_damaged(struct recovery *self, const struct found *found, td_error *cause,
                             td_error *error) {
  const td_bundle *parsed = found->stored.bundle;
  bool is_name_known = parsed && parsed->version == found->version;
  td_bundle_parts parts = {.name =
                               is_name_known ? td_bundle_name(parsed) : found->bundle_name.text};
  td_bundle *bundle;
  TD_TRY(td_bundle_create(td_device_allocator(&self->device->device), &parts, &bundle, error));
  bundle->version = found->version;
  td_file *file = attach_file(self, found, bundle, 0, error);
  if (file && cause) td_file_condemn(bundle, cause);
  if (file && !cause) file->placement.is_damaged = file->is_set_aside = true;
  td_code code = file ? self->adopt(self->context, bundle, error) : TD_RESOURCE_EXHAUSTED;
  td_bundle_release(bundle);
  return code;
}

static td_code load(struct recovery *self, struct found *found, td_error *error) {
  td_error cause;
  td_code code = inspect(self, found, &cause);
  if (self->folder == &self->device->damaged) return adopt_damaged(self, found, NULL, error);
  if (code == TD_DATA_LOSS) return adopt_damaged(self, found, &cause, error);
  return code ? td_fail(error, code, "%s", cause.message) : adopt_sound(self, found, error);
}

static td_code visit(void *context, const char *name, td_error *error) {
  struct recovery *self = context;
  size_t digits = strspn(name, "0123456789");
  if (digits > 0 && strcmp(name + digits, TD_PARTIAL_SUFFIX) == 0 &&
      unlinkat(self->folder->fd, name, 0) != 0)
    return td_fail_errno(error, errno, "cannot remove %s/%s", self->folder->path, name);
  struct found found = {.file_name = name, .fd = -1};
  if (!is_bundle_file(self->folder, name, &found.bundle_name, &found.version)) return TD_OK;

  td_code code = load(self, &found, error);
  td_bundle_release(found.stored.bundle);
  td_arena_fini(&found.arena);
  td_bytes_fini(&found.header);
  td_close(found.fd);
  return code ? td_wrap(error, code, "cannot load %s/%s", self->folder->path, name) : TD_OK;
}

td_code td_file_device_recover(td_device *device, td_bundle_adopter *adopt, void *context,
                               td_error *error) {
  td_file_device *files = (td_file_device *)device;
  struct recovery self = {files, &files->damaged, adopt, context};
  TD_TRY(td_folder_scan(self.folder, visit, &self, error));
  self.folder = &files->folder;
  TD_TRY(td_folder_scan(self.folder, visit, &self, error));
  // A daemon that was killed may have left changes unsynced, which we are about to serve.
  return files->is_durable ? td_folder_sync(self.folder, error) : TD_OK;
}

static td_code remove_bundle_file(void *context, const char *name, td_error *error) {
  const td_folder *folder = context;
  if (!is_bundle_file(folder, name, &(td_file_name){""}, &(uint64_t){0}) ||
      unlinkat(folder->fd, name, 0) == 0)
    return TD_OK;
  return td_fail_errno(error, errno, "cannot remove %s/%s", folder->path, name);
}

td_code td_file_device_clear(td_device *device, td_error *error) {
  td_file_device *self = (td_file_device *)device;
  if (self->has_stuck_damage)
    return td_fail(error, TD_DATA_LOSS, "a damaged file cannot be moved to %s", self->damaged.path);
  TD_TRY(td_folder_scan(&self->folder, remove_bundle_file, &self->folder, error));
  return td_folder_sync(&self->folder, error);
}
