#include "store/store.h"

#include <pthread.h>

#include "base/allocator.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/options.h"
#include "base/text.h"
#include "device/devices.h"
#include "store/index.h"
#include "tensor/names.h"

struct td_store {
  td_devices devices;
  pthread_mutex_t lock; // Nothing slow happens under it: a bundle is made before and freed after.
  td_index index;
  uint64_t last_version;
};

td_code td_store_create(const td_store_options *options, td_store **out_store, td_error *error) {
  td_store_options known;
  TD_TRY(td_options_copy(options, &known, sizeof known, error));
  if (!known.pool) return td_fail(error, TD_INVALID_ARGUMENT, "a store needs a pool");
  td_store *store = td_allocate(NULL, sizeof *store, error);
  if (!store) return TD_RESOURCE_EXHAUSTED;
  pthread_mutex_init(&store->lock, NULL);
  td_index_init(&store->index, td_pool_allocator(known.pool));
  store->last_version = td_wall_now();

  td_code code = td_devices_init(&store->devices, &known, error);
  if (code)
    td_store_destroy(store);
  else
    *out_store = store;
  return code;
}

void td_store_destroy(td_store *store) {
  if (!store) return;
  td_index_fini(&store->index);
  td_devices_fini(&store->devices);
  pthread_mutex_destroy(&store->lock);
  td_deallocate(NULL, store, sizeof *store);
}

static void count_in(td_bundle *bundle) {
  bundle->device->bundle_count++;
  bundle->device->bundle_bytes += bundle->size;
}

static void count_out(td_bundle *bundle) {
  if (!bundle) return;
  bundle->device->bundle_count--;
  bundle->device->bundle_bytes -= bundle->size;
}

// Takes over the bundle, even on failure.
static td_code publish(td_store *store, td_bundle *bundle, uint64_t *out_version, td_error *error) {
  td_bundle *replaced;
  pthread_mutex_lock(&store->lock);
  bundle->version = ++store->last_version;
  td_code code = td_index_put(&store->index, bundle, &replaced, error);
  if (code == TD_OK) {
    count_in(bundle);
    count_out(replaced);
    if (out_version) *out_version = bundle->version;
  }
  pthread_mutex_unlock(&store->lock);
  td_bundle_release(code ? bundle : replaced);
  return code;
}

td_code td_store_put(td_store *store, const td_put *put, uint64_t *out_version, td_error *error) {
  td_put known;
  TD_TRY(td_options_copy(put, &known, sizeof known, error));
  td_device *device;
  TD_TRY(td_store_find_device(store, known.device, &device, error));
  td_bundle_parts parts = {known.name,  known.tensors,  known.tensor_names,
                           known.count, known.metadata, known.metadata_count};
  td_bundle *bundle;
  TD_TRY(device->ops->place(device, &parts, &bundle, error));
  bundle->device = device;
  return publish(store, bundle, out_version, error);
}

static td_code fail_not_found(const char *name, td_error *error) {
  TD_TRY(td_check_bundle_name(name, error));
  return td_fail(error, TD_NOT_FOUND, "there is no bundle %s", td_quote(name).text);
}

td_code td_store_get(td_store *store, const char *name, td_bundle **out_bundle, td_error *error) {
  pthread_mutex_lock(&store->lock);
  *out_bundle = td_bundle_retain(td_index_find(&store->index, name));
  pthread_mutex_unlock(&store->lock);
  return *out_bundle ? TD_OK : fail_not_found(name, error);
}

td_code td_store_remove(td_store *store, const char *name, td_error *error) {
  pthread_mutex_lock(&store->lock);
  td_bundle *removed = td_index_remove(&store->index, name);
  count_out(removed);
  pthread_mutex_unlock(&store->lock);
  if (!removed) return fail_not_found(name, error);
  td_bundle_release(removed);
  return TD_OK;
}

size_t td_store_list(td_store *store, const char *prefix, const char *after,
                     td_bundle **out_bundles, size_t capacity) {
  pthread_mutex_lock(&store->lock);
  size_t count =
      td_index_list(&store->index, prefix ? prefix : "", after ? after : "", out_bundles, capacity);
  pthread_mutex_unlock(&store->lock);
  return count;
}

td_device *td_store_device(td_store *store, size_t index) {
  return index < store->devices.count ? store->devices.items[index] : NULL;
}

td_code td_store_find_device(td_store *store, const char *name, td_device **out_device,
                             td_error *error) {
  return td_devices_find(&store->devices, name, out_device, error);
}

td_device_usage td_store_usage(td_store *store, td_device *device) {
  td_capacity capacity = device->ops->capacity(device);
  pthread_mutex_lock(&store->lock);
  td_device_usage usage = {device->bundle_count, device->bundle_bytes, capacity};
  pthread_mutex_unlock(&store->lock);
  return usage;
}
