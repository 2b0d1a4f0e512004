#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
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
  td_index_init(&store->index, td_pool_allocator(known.pool));
  td_feed_init(&store->feed);
  td_versions_init(&store->versions);
  td_draft_table_init(&store->drafts);
  store->transfers = (td_transfers){.store = store, .lock = PTHREAD_MUTEX_INITIALIZER};
  td_deltas_init(&store->deltas, td_pool_allocator(known.pool));
  td_expiry_init(&store->expiry, store);
  td_room_init(&store->room);
  td_queue_table_init(&store->queues);
  td_saving_init(&store->saving);

  td_code code = td_devices_init(&store->devices, &known, error);
  store->devices.context.relieve = td_store_relieve;
  store->devices.context.relieve_context = store;
  if (code == TD_OK) code = td_store_recover(store, error);
  if (code) {
    td_store_destroy(store);
    return code;
  }
  store->recovered_up_to = store->versions.last;
  td_expiry_enable(&store->expiry);
  *out_store = store;
  return TD_OK;
}

void td_store_destroy(td_store *store) {
  if (!store) return;
  td_draft_table_fini(store);
  td_expiry_fini(&store->expiry);
  td_deltas_fini(&store->deltas);
  td_feed_fini(&store->feed);
  td_deallocate(NULL, store->receipts, TD_RECEIPTS * sizeof *store->receipts);
  td_queue_table_fini(store);
  td_room_fini(&store->room);
  td_index_fini(&store->index);
  td_versions_fini(&store->versions);
  td_saving_fini(&store->saving);
  td_devices_fini(&store->devices);
  pthread_cond_destroy(&store->claim_ended);
  pthread_mutex_destroy(&store->lock);
  td_deallocate(NULL, store, sizeof *store);
}

static td_code place(td_store *store, td_device *device, const td_bundle_parts *parts,
                     const td_terms *terms, td_commit *out_commit, td_error *error) {
  td_bundle *bundle;
  TD_TRY(td_bundle_create(td_device_allocator(device), parts, &bundle, error));
  bundle->device = device->is_in_memory ? device : store->devices.items[0];
  td_code code = td_store_commit_on(store, bundle, device, terms, out_commit, error);
  td_bundle_release(bundle);
  return code;
}

// The tensors may have taken the memory that was free for their description.
TD_COLD static td_code make_room_and_place(td_store *store, td_device *device,
                                           const td_bundle_parts *parts, const td_terms *terms,
                                           td_commit *out_commit, td_error *error) {
  size_t size;
  TD_TRY(td_bundle_measure(parts, &size, error));
  uint64_t room = td_room_to_describe(size, device->is_in_memory ? 0 : parts->count);
  if (!td_store_is_crowded(store, room)) return TD_RESOURCE_EXHAUSTED;
  if (!terms->may_block) return TD_WOULD_BLOCK;
  TD_TRY(td_store_make_room(store, room, error));
  return place(store, device, parts, terms, out_commit, error);
}

td_code td_store_place(td_store *store, td_device *device, const td_bundle_parts *parts,
                       td_terms terms, td_commit *out_commit, td_error *error) {
  terms.keeps_device = !device;
  if (!device) device = store->devices.items[0];
  if (!device->is_in_memory && !terms.may_block) return TD_WOULD_BLOCK;
  td_code code = place(store, device, parts, &terms, out_commit, error);
  if (code != TD_RESOURCE_EXHAUSTED) return code;
  return make_room_and_place(store, device, parts, &terms, out_commit, error);
}

td_code td_check_keep(uint64_t keep, td_error *error) {
  if (keep <= TD_MAX_KEEP) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "a name can keep at most %d versions, not %" PRIu64,
                 TD_MAX_KEEP, keep);
}

td_code td_store_put(td_store *store, const td_put *put, uint64_t *out_version, td_error *error) {
  td_put known;
  TD_TRY(td_options_copy(put, &known, sizeof known, error));
  if (known.count > 0 && !known.tensors)
    return td_fail(error, TD_INVALID_ARGUMENT, "the tensors are missing");
  TD_TRY(td_check_keep(known.keep, error));
  td_device *device;
  TD_TRY(td_store_choose_device(store, known.device, &device, error));
  td_bundle_parts parts = {known.name,  known.tensors,  known.tensor_names,
                           known.count, known.metadata, known.metadata_count};
  td_terms terms = {.if_absent = known.if_absent,
                    .if_version = known.if_version,
                    .ttl_ms = known.ttl_ms,
                    .keep = (uint32_t)known.keep,
                    .may_block = true};
  td_commit commit = {0};
  td_code code = td_store_place(store, device, &parts, terms, &commit, error);
  if (out_version) *out_version = commit.version;
  return code;
}

TD_NOINLINE td_code td_store_fail_absent(const char *name, td_error *error) {
  TD_TRY(td_check_bundle_name(name, error));
  return td_fail(error, TD_NOT_FOUND, "there is no bundle %s", td_quote(name).text);
}

td_entry *td_store_find_entry(td_store *store, const char *name) {
  TD_ASSERT(td_is_locked(&store->lock));
  td_entry *entry = td_index_find(&store->index, name);
  return entry && !td_bundle_has_expired(entry->current) ? entry : NULL;
}

static td_code fail_not_kept(const td_entry *entry, uint64_t version, td_error *error) {
  size_t older = td_entry_older_count(entry);
  return td_fail(error, TD_NOT_FOUND,
                 "version %" PRIu64 " of bundle %s is not kept; it has %zu, from %" PRIu64
                 " to %" PRIu64,
                 version, td_quote(td_bundle_name(entry->current)).text, older + 1,
                 td_entry_at(entry, older)->version, entry->current->version);
}

td_code td_store_find(td_store *store, const char *name, uint64_t version, td_bundle **out_bundle,
                      td_error *error) {
  pthread_mutex_lock(&store->lock);
  const td_entry *entry = td_store_find_entry(store, name);
  td_bundle *found = !entry ? NULL : version ? td_entry_find(entry, version) : entry->current;
  *out_bundle = found && !td_bundle_has_expired(found) ? td_bundle_retain(found) : NULL;
  td_code code = entry && version && !*out_bundle ? fail_not_kept(entry, version, error) : TD_OK;
  pthread_mutex_unlock(&store->lock);
  return code || *out_bundle ? code : td_queue_fail_no_bundle(store, name, error);
}

bool td_store_has(td_store *store, const td_bundle *bundle) {
  if (td_bundle_is_item(bundle)) return td_queue_has(store, bundle);
  pthread_mutex_lock(&store->lock);
  const td_entry *entry = td_index_find(&store->index, td_bundle_name(bundle));
  bool has = entry && td_entry_find(entry, bundle->version) == bundle;
  pthread_mutex_unlock(&store->lock);
  return has;
}

size_t td_store_history(td_store *store, const char *name, td_bundle **out_bundles,
                        size_t capacity) {
  pthread_mutex_lock(&store->lock);
  const td_entry *entry = td_store_find_entry(store, name);
  size_t count = 0;
  td_bundle *bundle;
  for (size_t age = 0; entry && count < capacity && (bundle = td_entry_at(entry, age)); age++) {
    if (age == 0 || !td_bundle_has_expired(bundle)) out_bundles[count++] = td_bundle_retain(bundle);
  }
  pthread_mutex_unlock(&store->lock);
  return count;
}

td_code td_store_get(td_store *store, const char *name, td_bundle **out_bundle, td_error *error) {
  TD_TRY(td_store_find(store, name, 0, out_bundle, error));
  td_code code = td_bundle_check_known(*out_bundle, error);
  if (code == TD_OK) {
    td_store_touch(store, *out_bundle);
    return TD_OK;
  }
  td_bundle_release(*out_bundle);
  *out_bundle = NULL;
  return code;
}

size_t td_store_list(td_store *store, const char *prefix, const char *after,
                     td_bundle **out_bundles, size_t capacity) {
  if (!prefix) prefix = "";
  size_t count = 0;
  pthread_mutex_lock(&store->lock);
  for (td_entry *at = td_index_seek(&store->index, prefix, after ? after : "");
       at && count < capacity && td_starts_with(td_bundle_name(at->current), prefix);
       at = td_index_next(at)) {
    if (!td_bundle_has_expired(at->current)) out_bundles[count++] = td_bundle_retain(at->current);
  }
  pthread_mutex_unlock(&store->lock);
  return count;
}

enum { LEAST_PAGE_SIZE = 256, PAGE_CAPACITY = LEAST_PAGE_SIZE + TD_MAX_KEEP };

// Gives all the versions of the next few names.
static size_t list_versions(td_store *store, const char *after, td_bundle **out_page) {
  size_t count = 0;
  pthread_mutex_lock(&store->lock);
  for (td_entry *at = td_index_seek(&store->index, "", after); at && count < LEAST_PAGE_SIZE;
       at = td_index_next(at)) {
    for (size_t age = 0; age < TD_MAX_KEEP && td_entry_at(at, age); age++)
      out_page[count++] = td_bundle_retain(td_entry_at(at, age));
  }
  pthread_mutex_unlock(&store->lock);
  return count;
}

static td_code visit_items(td_store *store, td_version_visitor *visit, void *context,
                           td_error *error) {
  td_code code = TD_OK;
  td_bundle *last = NULL;
  td_bundle *page[LEAST_PAGE_SIZE];
  for (size_t count; !code && (count = td_queue_list_items(store, last, page, LEAST_PAGE_SIZE));) {
    for (size_t i = 0; i < count; last = page[i++]) {
      td_bundle_release(last);
      if (code == TD_OK) code = visit(context, page[i], error);
    }
  }
  td_bundle_release(last);
  return code;
}

td_code td_store_visit(td_store *store, td_version_visitor *visit, void *context, td_error *error) {
  td_code code = TD_OK;
  char after[TD_MAX_NAME_SIZE + 1] = "";
  td_bundle *page[PAGE_CAPACITY];
  for (size_t count; !code && (count = list_versions(store, after, page));) {
    snprintf(after, sizeof after, "%s", td_bundle_name(page[count - 1]));
    for (size_t i = 0; i < count; td_bundle_release(page[i++])) {
      if (code == TD_OK) code = visit(context, page[i], error);
    }
  }
  return code ? code : visit_items(store, visit, context, error);
}

td_device *td_store_device(td_store *store, size_t index) {
  return index < store->devices.count ? store->devices.items[index] : NULL;
}

td_code td_store_find_device(td_store *store, const char *name, td_device **out_device,
                             td_error *error) {
  return td_devices_find(&store->devices, name, out_device, error);
}

td_code td_store_choose_device(td_store *store, const char *name, td_device **out_device,
                               td_error *error) {
  return td_devices_choose(&store->devices, name, out_device, error);
}

const td_folder *td_store_state_folder(const td_store *store) {
  return store->devices.disk ? &store->devices.state_folder : NULL;
}

void td_store_set_guard(td_store *store, td_guard *guard) {
  store->guard = guard;
}

uint64_t td_store_life(const td_store *store) {
  return store->feed.life;
}

bool td_store_has_made(const td_store *store, const td_bundle *bundle) {
  return bundle->version > store->recovered_up_to && td_bundle_position(bundle) == bundle->version;
}

td_deltas *td_store_deltas(td_store *store) {
  return &store->deltas;
}

td_transfers *td_store_transfers(td_store *store) {
  return &store->transfers;
}

void td_store_notice(const td_store *store, const td_error *notice) {
  td_device_notice(&store->devices.context, notice);
}

td_device_usage td_store_usage(td_store *store, td_device *device) {
  td_capacity capacity = device->ops->capacity(device);
  pthread_mutex_lock(&store->lock);
  td_device_usage usage = {device->bundle_count, device->bundle_bytes, capacity, device->evictions,
                           device->evicted_bytes};
  pthread_mutex_unlock(&store->lock);
  return usage;
}
