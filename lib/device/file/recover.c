// What a file device finds in its folder at start-up.
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "device/file/internal.h"

struct recovery {
  td_file_device *device;
  const td_folder *folder;
  td_bundle_adopter *adopt;
  void *context;
  void *linked; // A tsearch tree of the files that have several names.
};

struct linked_file {
  ino_t inode;
  td_bundle *bundle; // The first bundle that was found in the file, retained.
};

// One file, while it is being loaded.
struct found {
  const char *file_name;
  td_file_facts facts;
  int fd;
  struct stat status;
  td_bytes header;
  td_arena arena;
  td_stored stored;
};

static bool is_bundle_file(const td_folder *folder, const char *name, td_file_facts *out_facts) {
  struct stat status;
  return td_file_name_parse(name, out_facts) &&
         (fstatat(folder->fd, name, &status, 0) != 0 || S_ISREG(status.st_mode));
}

static td_code inspect(struct recovery *self, struct found *found, td_error *error) {
  found->fd = openat(self->folder->fd, found->file_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (found->fd < 0 || fstat(found->fd, &found->status) != 0)
    return td_fail_errno(error, errno, "cannot open");
  const td_file_facts *facts = &found->facts;
  TD_TRY(td_stored_read(found->fd, (uint64_t)found->status.st_size, &found->header, error));
  TD_TRY(td_stored_parse(&found->header, facts->is_link ? facts->name.text : NULL,
                         td_device_allocator(&self->device->device), &found->arena, &found->stored,
                         error));
  td_bundle *bundle = found->stored.bundle;
  if (facts->is_link) {
    bundle->version = facts->version;
    bundle->keep = facts->keep;
    bundle->expires = facts->expires;
    bundle->is_evictable = facts->is_evictable;
    TD_TRY(td_bundle_set_supersedes(bundle, 0, error));
    TD_TRY(td_bundle_set_origin_device(bundle, "", error));
  }
  if (strcmp(td_file_name_of(bundle, facts->is_link).text, found->file_name) != 0)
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

static int compare_inodes(const void *left, const void *right) {
  ino_t a = ((const struct linked_file *)left)->inode;
  ino_t b = ((const struct linked_file *)right)->inode;
  return (a > b) - (a < b);
}

static void forget_linked(void *linked) {
  td_bundle_release(((struct linked_file *)linked)->bundle);
  td_deallocate(NULL, linked, sizeof(struct linked_file));
}

// A file with several names counts once.
static td_code count_room(struct recovery *self, const struct found *found, td_error *error) {
  td_file *file = td_file_of(found->stored.bundle);
  struct linked_file key = {.inode = found->status.st_ino};
  struct linked_file **first = tfind(&key, &self->linked, compare_inodes);
  if (first) return td_file_share_room(file, td_file_of((*first)->bundle), error);
  td_placement_count(&file->placement, file->size);
  if (found->status.st_nlink == 1) return TD_OK;
  struct linked_file *added = td_allocate(NULL, sizeof *added, error);
  if (!added) return TD_RESOURCE_EXHAUSTED;
  *added = (struct linked_file){key.inode, td_bundle_retain(found->stored.bundle)};
  if (tsearch(added, &self->linked, compare_inodes)) return TD_OK;
  forget_linked(added);
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory");
}

static td_code adopt_sound(struct recovery *self, const struct found *found, td_error *error) {
  const td_stored *stored = &found->stored;
  td_file *file = attach_file(self, found, stored->bundle, stored->checksum_count, error);
  if (!file) return TD_RESOURCE_EXHAUSTED;
  file->is_format_1 = stored->is_format_1;
  memcpy(file->checksums, stored->checksums, stored->checksum_count * sizeof(uint64_t));
  for (size_t i = 0; i < stored->bundle->count; i++)
    file->placement.places[i] = found->header.size + stored->offsets[i];
  file->size = found->header.size + stored->bundle->size;
  TD_TRY(count_room(self, found, error));
  return self->adopt(self->context, stored->bundle, error);
}

// `cause` is NULL for a file that was set aside before.
static td_code adopt_damaged(struct recovery *self, const struct found *found, td_error *cause,
                             td_error *error) {
  const td_bundle *parsed = found->stored.bundle;
  bool is_name_known = parsed && parsed->version == found->facts.version;
  td_bundle_parts parts = {.name = is_name_known ? td_bundle_name(parsed) : found->facts.name.text};
  td_bundle *bundle;
  TD_TRY(td_bundle_create(td_device_allocator(&self->device->device), &parts, &bundle, error));
  bundle->version = found->facts.version;
  bundle->keep = !found->facts.is_item;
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
  if (!is_bundle_file(self->folder, name, &found.facts)) return TD_OK;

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
  struct recovery self = {files, &files->damaged, adopt, context, NULL};
  TD_TRY(td_folder_scan(self.folder, visit, &self, error));
  self.folder = &files->folder;
  td_code code = td_folder_scan(self.folder, visit, &self, error);
  tdestroy(self.linked, forget_linked);
  TD_TRY(code);
  // A daemon that was killed may have left changes unsynced, and this daemon is about to serve
  // those changes.
  return files->is_durable ? td_folder_sync(self.folder, error) : TD_OK;
}

static td_code remove_bundle_file(void *context, const char *name, td_error *error) {
  const td_folder *folder = context;
  if (!is_bundle_file(folder, name, &(td_file_facts){0}) || unlinkat(folder->fd, name, 0) == 0)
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

td_code td_file_device_link_damaged(td_device *device, const td_folder *folder, const char *name,
                                    const char *new_name, td_error *error) {
  const td_folder *damaged = &((td_file_device *)device)->damaged;
  if (linkat(folder->fd, name, damaged->fd, new_name, 0) == 0 || errno == EEXIST) return TD_OK;
  return td_fail_on_path("make a link in", damaged->path, error);
}
