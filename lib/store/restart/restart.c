// What outlives the process: taking up the folders' bundles at start-up, and saving the CPU bundles
// at a clean stop. Whatever is lost on the way is told to the store's owner.
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "device/file/file.h"
#include "device/file/name.h"
#include "device/transfer.h"
#include "store/copy.h"
#include "store/internal.h"
#include "store/restart/removals.h"
#include "store/restart/snapshot.h"

// Starting

static td_code adopt(void *store, td_bundle *bundle, td_error *error) {
  return td_store_adopt(store, bundle, error);
}

static td_code find_cpu(td_store *store, uint64_t index, td_device **out_device, td_error *error) {
  if (index >= store->devices.cpu_count)
    return td_fail(error, TD_FAILED_PRECONDITION,
                   "a bundle was on CPU:%" PRIu64 "; raise --cpu-devices", index);
  *out_device = store->devices.items[index];
  return TD_OK;
}

// Keeps a damaged snapshot under another name, among the damaged files of a CPU device.
static td_code set_aside(td_store *store, unsigned cpu, const char *name, td_error *notice,
                         td_error *error) {
  td_devices *devices = &store->devices;
  TD_TRY(td_devices_open_saved(devices, cpu, error));
  TD_TRY(td_file_device_link_damaged(devices->saved[cpu], &devices->state_folder, TD_SNAPSHOT_FILE,
                                     name, error));
  td_error_prefix(notice, "%s/" TD_SNAPSHOT_FILE " is damaged, and is kept as cpu-%u/damaged/%s",
                  devices->state_folder.path, cpu, name);
  td_store_notice(store, notice);
  return TD_OK;
}

static td_code restore(void *store, td_bundle *bundle, uint64_t cpu, const td_error *damage,
                       td_error *error) {
  TD_TRY(find_cpu(store, cpu, &bundle->device, error));
  if (!damage) return td_store_adopt(store, bundle, error);
  const char *name = td_bundle_name(bundle);
  td_error notice;
  td_error_set(&notice, "bundle %s is lost: %s", td_quote(name).text, damage->message);
  return set_aside(store, (unsigned)cpu, td_file_name_of(bundle, false).text, &notice, error);
}

static td_code read_snapshot(td_store *store, int fd, td_error *error) {
  struct stat status;
  bool is_whole;
  if (fstat(fd, &status) != 0) return td_fail_errno(error, errno, "cannot stat");
  TD_TRY(td_snapshot_read(fd, td_pool_allocator(store->devices.context.options.pool), restore,
                          store, &is_whole, error));
  store->saving.is_saved = store->saving.must_retire = true;
  if (is_whole) return TD_OK;
  char name[sizeof TD_SNAPSHOT_FILE ".18446744073709551615"];
  snprintf(name, sizeof name, TD_SNAPSHOT_FILE ".%ju", (uintmax_t)status.st_ino);
  return set_aside(store, 0, name,
                   &(td_error){"CPU bundles whose names are unreadable may be lost"}, error);
}

static td_code load_snapshot(td_store *store, td_error *error) {
  const td_folder *state = &store->devices.state_folder;
  int fd = openat(state->fd, TD_SNAPSHOT_FILE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0 && errno == ENOENT) return TD_OK;
  td_code code =
      fd < 0 ? td_fail_errno(error, errno, "cannot open") : read_snapshot(store, fd, error);
  td_close(fd);
  return code ? td_wrap(error, code, "cannot load %s/" TD_SNAPSHOT_FILE, state->path) : TD_OK;
}

// Format 1 saved each CPU bundle in a file of its own.
static td_code restore_format_1(void *context, td_bundle *saved, td_error *error) {
  td_store *store = context;
  if (td_bundle_check_known(saved, NULL) != TD_OK) return td_store_adopt(store, saved, error);
  td_device *cpu;
  TD_TRY(find_cpu(store, (uint64_t)saved->device->spec.index, &cpu, error));
  td_bundle *bundle;
  td_code code = td_bundle_copy(saved, cpu, td_bundle_name(saved), &bundle, error);
  if (code == TD_DATA_LOSS) {
    // Bad content under good checksums is not yet set aside, and would go with the sound files.
    td_error cause = {"a tensor's content is not valid"};
    td_file_condemn(saved, &cause);
    return td_store_adopt(store, saved, error);
  }
  TD_TRY(code);
  bundle->version = saved->version;
  store->saving.is_saved = false;
  code = td_store_adopt(store, bundle, error);
  td_bundle_release(bundle);
  return code;
}

static td_code load_all(td_store *store, td_error *error) {
  td_devices *devices = &store->devices;
  if (devices->shm) TD_TRY(td_file_device_recover(devices->shm, adopt, store, error));
  if (!devices->disk) return TD_OK;
  TD_TRY(td_file_device_recover(devices->disk, adopt, store, error));
  TD_TRY(load_snapshot(store, error));
  for (size_t i = 0; i < TD_MAX_CPU_DEVICES; i++) {
    if (devices->saved[i])
      TD_TRY(td_file_device_recover(devices->saved[i], restore_format_1, store, error));
  }
  return TD_OK;
}

// What fitted within the limit before must load again, though loading takes some more for a while.
static td_code load_within_limit(td_store *store, td_error *error) {
  td_pool *pool = store->devices.context.options.pool;
  td_pool_set_slack(pool, td_max(td_pool_limit(pool), TD_POOL_OVERDRAFT));
  td_code code = load_all(store, error);
  td_task_queue_drain(&store->devices.context.cleanup);
  td_pool_set_slack(pool, 0);
  if (code || td_pool_used(pool) <= td_add(td_pool_limit(pool), TD_POOL_OVERDRAFT / 4)) return code;
  return td_fail(error, TD_RESOURCE_EXHAUSTED,
                 "the stored bundles need %s of memory; raise --memory-limit",
                 td_format_size(td_pool_used(pool)).text);
}

// The room's file is left only by a run that did not get to the end of its stop.
static td_code report_unsaved(td_store *store, td_error *error) {
  const td_folder *state = &store->devices.state_folder;
  struct stat status;
  if (fstatat(state->fd, TD_ROOM_FILE, &status, AT_SYMLINK_NOFOLLOW) != 0)
    return errno == ENOENT ? TD_OK : td_fail_on_path("look into", state->path, error);
  if (store->saving.needed == 0)
    td_store_notice(store, &(td_error){"the last run ended without saving its CPU bundles, so "
                                       "any that it held are lost"});
  if (unlinkat(state->fd, TD_ROOM_FILE, 0) == 0) return TD_OK;
  return td_fail_errno(error, errno, "cannot remove %s/" TD_ROOM_FILE, state->path);
}

// The files of format 1 go only once the snapshot has their bundles.
static td_code migrate_format_1(td_store *store, td_error *error) {
  td_code code = td_saving_save(store, error);
  if (code) return td_wrap(error, code, "cannot convert the saved CPU bundles to one file");
  for (size_t i = 0; i < TD_MAX_CPU_DEVICES; i++) {
    if (store->devices.saved[i]) TD_TRY(td_file_device_clear(store->devices.saved[i], error));
  }
  return TD_OK;
}

td_code td_store_recover(td_store *store, td_error *error) {
  td_devices *devices = &store->devices;
  TD_TRY(load_within_limit(store, error));
  TD_TRY(td_store_settle(store, error));
  if (!devices->disk) return TD_OK;
  store->saving.folder = &devices->state_folder;
  TD_TRY(report_unsaved(store, error));
  TD_TRY(td_versions_open(&store->versions, &devices->state_folder, error));
  store->feed.floor = store->versions.last;
  td_store_load_removals(store);
  return migrate_format_1(store, error);
}

// Stopping

// Some bundles, for a message. Starts zeroed, but for `persistence`.
struct tally {
  td_persistence persistence; // Of the devices whose bundles count.
  uint64_t count;
  uint64_t size;
  char names[256]; // The first few.
};

static td_code add_to_tally(void *tally, td_bundle *bundle, td_error *error) {
  (void)error;
  enum { NAMED = 3 };
  struct tally *self = tally;
  if (bundle->device->persistence != self->persistence) return TD_OK;
  size_t length = strlen(self->names);
  if (self->count <= NAMED)
    snprintf(self->names + length, sizeof self->names - length, "%s%s", length ? ", " : "",
             self->count < NAMED ? td_quote(td_bundle_name(bundle)).text : "...");
  self->count++;
  self->size += bundle->size;
  return TD_OK;
}

// Returns false if there are no such bundles.
static bool describe_bundles(td_store *store, td_persistence persistence, td_error *out_text) {
  struct tally tally = {.persistence = persistence};
  if (td_store_visit(store, add_to_tally, &tally, NULL)) return false;
  td_error_set(out_text, "%" PRIu64 " bundle%s of %s (%s)", tally.count,
               tally.count == 1 ? "" : "s", td_format_size(tally.size).text, tally.names);
  return tally.count > 0;
}

td_code td_store_save(td_store *store, td_error *error) {
  pthread_mutex_lock(&store->lock);
  store->is_closed = true;
  store->expiry.is_enabled = false; // The next start removes what has expired, with its history.
  pthread_mutex_unlock(&store->lock);
  td_error bundles;
  if (describe_bundles(store, TD_OUTLIVES_NOTHING, &bundles)) {
    td_error_prefix(&bundles, "lost at this stop, since %s",
                    store->saving.folder ? "GPU bundles are not saved"
                                         : "only CPU bundles are saved, and only with --state-dir");
    td_store_notice(store, &bundles);
  }
  td_code code = store->saving.folder ? td_saving_save(store, error) : TD_OK;
  if (store->saving.folder) td_store_save_removals(store);
  if (code == TD_OK || !describe_bundles(store, TD_OUTLIVES_STOP, &bundles)) return code;
  return td_wrap(error, code, "%s on CPU could not be saved", bundles.message);
}

uint64_t td_store_unsaved_size(td_store *store) {
  pthread_mutex_lock(&store->lock);
  uint64_t size = store->saving.is_saved ? 0 : store->saving.needed;
  pthread_mutex_unlock(&store->lock);
  return size;
}
