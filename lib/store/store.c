#include <pthread.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/options.h"
#include "base/text.h"
#include "device/transfer.h"
#include "store/internal.h"
#include "tensor/names.h"

td_code td_store_create(const td_store_options *options, td_store **out_store, td_error *error) {
  td_store_options known;
  TD_TRY(td_options_copy(options, &known, sizeof known, error));
  if (!known.pool) return td_fail(error, TD_INVALID_ARGUMENT, "a store needs a pool");
  td_store *store = td_allocate_zeroed(NULL, sizeof *store, error);
  if (!store) return TD_RESOURCE_EXHAUSTED;
  pthread_mutex_init(&store->lock, NULL);
  pthread_cond_init(&store->claim_ended, NULL);
  td_bundle_index_init(&store->index, td_pool_allocator(known.pool));
  td_versions_init(&store->versions);
  td_expiry_init(&store->expiry, store);

  td_code code = td_devices_init(&store->devices, &known, error);
  if (code == TD_OK) code = td_store_recover(store, error);
  if (code) {
    td_store_destroy(store);
    return code;
  }
  td_expiry_enable(&store->expiry);
  *out_store = store;
  return TD_OK;
}

void td_store_destroy(td_store *store) {
  if (!store) return;
  td_expiry_fini(&store->expiry);
  td_bundle_index_fini(&store->index);
  td_versions_fini(&store->versions);
  td_devices_fini(&store->devices);
  pthread_cond_destroy(&store->claim_ended);
  pthread_mutex_destroy(&store->lock);
  td_deallocate(NULL, store, sizeof *store);
}

td_code td_store_place(td_store *store, td_device *device, const td_bundle_parts *parts,
                       td_terms terms, uint64_t *out_version, td_error *error) {
  bool is_host = td_device_is_host(device);
  if (!is_host && !terms.may_block) return TD_WOULD_BLOCK;
  td_bundle *bundle;
  TD_TRY(td_bundle_create(td_device_allocator(device), parts, &bundle, error));
  bundle->device = device;
  if (!is_host) {
    td_bundle *in_memory = bundle;
    td_code code = td_bundle_copy(in_memory, device, parts->name, &bundle, error);
    td_bundle_release(in_memory);
    TD_TRY(code);
  }
  td_code code = td_store_commit(store, bundle, terms, error);
  if (out_version) *out_version = bundle->version;
  td_bundle_release(bundle);
  return code;
}

td_code td_store_put(td_store *store, const td_put *put, uint64_t *out_version, td_error *error) {
  td_put known;
  TD_TRY(td_options_copy(put, &known, sizeof known, error));
  if (known.count > 0 && !known.tensors)
    return td_fail(error, TD_INVALID_ARGUMENT, "the tensors are missing");
  td_device *device;
  TD_TRY(td_store_find_device(store, known.device, &device, error));
  td_bundle_parts parts = {known.name,  known.tensors,  known.tensor_names,
                           known.count, known.metadata, known.metadata_count};
  td_terms terms = {known.if_absent, known.if_version, known.ttl_ms, .may_block = true};
  return td_store_place(store, device, &parts, terms, out_version, error);
}

td_code td_store_fail_absent(const char *name, td_error *error) {
  TD_TRY(td_check_bundle_name(name, error));
  return td_fail(error, TD_NOT_FOUND, "there is no bundle %s", td_quote(name).text);
}

td_code td_store_find(td_store *store, const char *name, td_bundle **out_bundle, td_error *error) {
  pthread_mutex_lock(&store->lock);
  td_bundle *bundle = td_bundle_index_find(&store->index, name);
  *out_bundle = bundle && !td_bundle_has_expired(bundle) ? td_bundle_retain(bundle) : NULL;
  pthread_mutex_unlock(&store->lock);
  return *out_bundle ? TD_OK : td_store_fail_absent(name, error);
}

td_code td_store_get(td_store *store, const char *name, td_bundle **out_bundle, td_error *error) {
  TD_TRY(td_store_find(store, name, out_bundle, error));
  td_code code = td_bundle_check_known(*out_bundle, error);
  if (code == TD_OK) return TD_OK;
  td_bundle_release(*out_bundle);
  *out_bundle = NULL;
  return code;
}

td_code td_store_remove(td_store *store, const char *name, td_error *error) {
  return td_store_delete(store, name, (td_terms){.may_block = true}, error);
}

size_t td_store_list(td_store *store, const char *prefix, const char *after,
                     td_bundle **out_bundles, size_t capacity) {
  pthread_mutex_lock(&store->lock);
  size_t count = td_bundle_index_list(&store->index, prefix ? prefix : "", after ? after : "",
                                      out_bundles, capacity);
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

const td_folder *td_store_state_folder(const td_store *store) {
  return store->devices.disk ? &store->devices.state_folder : NULL;
}

void td_store_notice(const td_store *store, const td_error *notice) {
  td_device_notice(&store->devices.context, notice);
}

td_device_usage td_store_usage(td_store *store, td_device *device) {
  td_capacity capacity = device->ops->capacity(device);
  pthread_mutex_lock(&store->lock);
  td_device_usage usage = {device->bundle_count, device->bundle_bytes, capacity};
  pthread_mutex_unlock(&store->lock);
  return usage;
}
