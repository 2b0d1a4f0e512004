// What outlives the process: taking up the devices' files at start-up, and saving the CPU bundles
// at a clean stop.
#include <stdio.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "base/text.h"
#include "base/units.h"
#include "device/file.h"
#include "device/transfer.h"
#include "store/internal.h"

enum { PAGE_SIZE = 256 };

static td_code adopt(void *store, td_bundle *bundle, td_error *error) {
  return td_store_adopt(store, bundle, error);
}

static td_code restore(void *context, td_bundle *saved, td_error *error) {
  td_store *store = context;
  if (td_bundle_check_known(saved, NULL) != TD_OK) return td_store_adopt(store, saved, error);
  size_t index = (size_t)saved->device->spec.index;
  if (index >= store->devices.cpu_count)
    return td_fail(error, TD_FAILED_PRECONDITION, "it was on CPU:%zu; raise --cpu-devices", index);

  td_bundle *bundle;
  td_code code =
      td_bundle_copy(saved, store->devices.items[index], td_bundle_name(saved), &bundle, error);
  if (code == TD_DATA_LOSS) {
    // Bad content under good checksums is not yet set aside, and would go with the sound files.
    td_error cause = {"a tensor's content is not valid"};
    td_file_condemn(saved, &cause);
    return td_store_adopt(store, saved, error);
  }
  TD_TRY(code);
  bundle->version = saved->version;
  code = td_store_adopt(store, bundle, error);
  td_bundle_release(bundle);
  return code;
}

static td_code load_all(td_store *store, td_error *error) {
  td_devices *devices = &store->devices;
  if (devices->shm) TD_TRY(td_file_device_recover(devices->shm, adopt, store, error));
  if (devices->disk) TD_TRY(td_file_device_recover(devices->disk, adopt, store, error));
  for (size_t i = 0; i < TD_MAX_CPU_DEVICES; i++) {
    if (devices->saved[i]) TD_TRY(td_file_device_recover(devices->saved[i], restore, store, error));
  }
  return TD_OK;
}

// What fitted within the limit before must load again, though loading takes some more for a while.
static td_code load_within_limit(td_store *store, td_error *error) {
  td_pool *pool = store->devices.context.options.pool;
  td_pool_set_slack(pool, td_max(td_pool_limit(pool), TD_POOL_OVERDRAFT));
  td_code code = load_all(store, error);
  td_janitor_drain(&store->devices.context.janitor);
  td_pool_set_slack(pool, 0);
  if (code || td_pool_used(pool) <= td_add(td_pool_limit(pool), TD_POOL_OVERDRAFT / 4)) return code;
  return td_fail(error, TD_RESOURCE_EXHAUSTED,
                 "the stored bundles need %s of memory; raise --memory-limit",
                 td_format_size(td_pool_used(pool)).text);
}

td_code td_store_recover(td_store *store, td_error *error) {
  td_devices *devices = &store->devices;
  TD_TRY(load_within_limit(store, error));
  if (devices->disk) TD_TRY(td_versions_open(&store->versions, &devices->state_folder, error));
  // The saved files go last, so that a start which fails loses none. They must go, or a later crash
  // would bring back stale versions.
  td_code code = TD_OK;
  for (size_t i = 0; i < TD_MAX_CPU_DEVICES && code == TD_OK; i++) {
    if (devices->saved[i]) code = td_file_device_clear(devices->saved[i], error);
  }
  if (code && td_store_save(store, NULL))
    td_error_prefix(error, "some saved CPU bundles may be lost");
  return code;
}

static td_code save(td_devices *devices, const td_bundle *bundle, td_error *error) {
  if (!td_device_is_host(bundle->device)) return TD_OK;
  td_device *device = devices->saved[bundle->device->spec.index];
  td_bundle *copy;
  TD_TRY(td_bundle_copy(bundle, device, td_bundle_name(bundle), &copy, error));
  copy->version = bundle->version;
  td_code code = device->ops->commit(copy, error);
  td_bundle_release(copy);
  return code;
}

td_code td_store_save(td_store *store, td_error *error) {
  if (!store->devices.disk) return TD_OK;
  // Writing a bundle takes memory for its description, which a full pool must not stand in the way
  // of.
  td_pool_set_slack(store->devices.context.options.pool, SIZE_MAX);
  td_code last = TD_OK;
  size_t failures = 0;
  bool has_saved = false;
  char after[TD_MAX_NAME_SIZE + 1] = "";
  td_bundle *page[PAGE_SIZE];
  for (size_t count; (count = td_store_list(store, NULL, after, page, PAGE_SIZE));) {
    for (size_t i = 0; i < count; i++) {
      snprintf(after, sizeof after, "%s", td_bundle_name(page[i]));
      td_code code = save(&store->devices, page[i], error);
      if (code) last = td_wrap(error, code, "%s", td_quote(after).text);
      failures += code != TD_OK;
      has_saved |= td_device_is_host(page[i]->device);
      td_bundle_release(page[i]);
    }
  }
  // One sync serves them all, since they share a file system.
  td_code synced =
      has_saved ? td_file_device_sync(store->devices.saved[0], last ? NULL : error) : TD_OK;
  return last ? td_wrap(error, last, "%zu of the CPU bundles could not be saved", failures)
              : synced;
}
