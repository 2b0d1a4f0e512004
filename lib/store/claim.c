#include "store/claim.h"

#include <inttypes.h>
#include <string.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/text.h"

static const td_claim *find_claim(const td_store *store, const char *name) {
  const td_claim *claim;
  LIST_FOREACH (claim, &store->claims, link) {
    if (strcmp(claim->name, name) == 0) return claim;
  }
  return NULL;
}

bool td_is_claimed(const td_store *store, const char *name) {
  return find_claim(store, name);
}

bool td_is_being_removed(const td_store *store, const char *name) {
  const td_claim *claim = find_claim(store, name);
  return claim && claim->is_removing;
}

static bool has_files(const td_entry *entry) {
  const td_bundle *bundle;
  for (size_t age = 0; entry && (bundle = td_entry_at(entry, age)); age++) {
    if (td_device_has_files(bundle->device)) return true;
  }
  return false;
}

td_code td_claim_begin(td_claim *claim, bool is_slow, bool may_block) {
  td_store *store = claim->store;
  TD_ASSERT(td_is_locked(&store->lock));
  if (claim->is_listed) return TD_OK;
  while (td_is_claimed(store, claim->name)) {
    if (!may_block) return TD_WOULD_BLOCK;
    pthread_cond_wait(&store->claim_ended, &store->lock);
  }
  claim->entry = td_index_find(&store->index, claim->name);
  if (!is_slow && !has_files(claim->entry)) return TD_OK;
  if (!may_block) return TD_WOULD_BLOCK;
  LIST_INSERT_HEAD(&store->claims, claim, link);
  claim->is_listed = true;
  return TD_OK;
}

void td_claim_end(td_claim *claim) {
  if (!claim->is_listed) return;
  LIST_REMOVE(claim, link);
  pthread_cond_broadcast(&claim->store->claim_ended);
}

void td_claim_fini(td_claim *claim) {
  td_bundle_release(claim->dropped[0]);
  td_bundle_release(claim->dropped[1]);
}

td_bundle *td_claim_current(const td_claim *claim) {
  return claim->entry && !td_bundle_has_expired(claim->entry->current) ? claim->entry->current
                                                                       : NULL;
}

td_code td_terms_check(td_terms terms, const char *name, const td_bundle *current,
                       td_error *error) {
  if (terms.if_absent && current)
    return td_fail(error, TD_ALREADY_EXISTS, "bundle %s exists, at version %" PRIu64,
                   td_quote(name).text, current->version);
  if (!terms.if_version || (current && current->version == terms.if_version)) return TD_OK;
  if (!current)
    return td_fail(error, TD_ABORTED, "bundle %s is not at version %" PRIu64 ": it does not exist",
                   td_quote(name).text, terms.if_version);
  return td_fail(error, TD_ABORTED, "bundle %s is at version %" PRIu64 ", not %" PRIu64,
                 td_quote(name).text, current->version, terms.if_version);
}

// Files that are still being deleted may have the room, and otherwise cached deltas may.
static td_code find_saving_room(td_store *store, uint64_t needed, bool takes_room,
                                td_error *error) {
  td_code code = td_saving_prepare(store, needed, takes_room, error);
  if (code != TD_RESOURCE_EXHAUSTED) return code;
  do {
    td_task_queue_drain(&store->devices.context.cleanup);
    code = td_saving_prepare(store, needed, takes_room, error);
  } while (code == TD_RESOURCE_EXHAUSTED &&
           td_deltas_give_way(&store->deltas, store->devices.disk));
  return code;
}

TD_NOINLINE static td_code prepare_saving(td_claim *claim, uint64_t needed, bool takes_room,
                                          bool may_block, td_error *error) {
  td_store *store = claim->store;
  TD_TRY(td_claim_begin(claim, true, may_block));
  pthread_mutex_unlock(&store->lock);
  td_code code = find_saving_room(store, needed, takes_room, error);
  pthread_mutex_lock(&store->lock);
  return code;
}

td_code td_claim_prepare_saving(td_claim *claim, const td_bundle *added, const td_bundle *dropped,
                                bool may_block, td_error *error) {
  td_store *store = claim->store;
  td_saving *saving = &store->saving;
  for (;;) {
    if (store->is_closed) return td_saving_fail_closed(error);
    uint64_t needed = saving->needed + td_saving_size_of(added) - td_saving_size_of(dropped);
    bool takes_room = needed >= saving->needed && added &&
                      (td_saving_size_of(added) || added->device == store->devices.disk);
    if (!td_saving_would_block(saving, needed, takes_room)) return TD_OK;
    TD_TRY(prepare_saving(claim, needed, takes_room, may_block, error));
  }
}

// Counting

static td_code count_in(td_store *store, td_bundle *bundle, td_error *error) {
  TD_ASSERT(td_is_locked(&store->lock));
  TD_TRY(td_expiry_add(&store->expiry, bundle, error));
  if (bundle->is_evictable && td_eviction_add(&store->room.eviction, bundle, error)) {
    td_expiry_remove(&store->expiry, bundle);
    return TD_RESOURCE_EXHAUSTED;
  }
  store->saving.needed += td_saving_size_of(bundle);
  td_accounts_count(&store->room.accounts, bundle, true);
  return TD_OK;
}

static void count_out(td_store *store, td_bundle *bundle) {
  TD_ASSERT(td_is_locked(&store->lock));
  td_expiry_remove(&store->expiry, bundle);
  if (bundle->is_evictable) td_eviction_remove(&store->room.eviction, bundle);
  store->saving.needed -= td_saving_size_of(bundle);
  td_accounts_count(&store->room.accounts, bundle, false);
}

static void count_as_current(const td_bundle *bundle, bool is_current) {
  bundle->device->bundle_count += is_current ? 1 : UINT64_MAX;
  bundle->device->bundle_bytes += is_current ? bundle->size : -bundle->size;
}

// Few changes drop more than two versions, so the rest can be freed under the lock.
static void release_later(td_claim *claim, td_bundle *bundle) {
  td_bundle **place = &claim->dropped[claim->dropped[0] != NULL];
  td_bundle_release(*place);
  *place = bundle;
}

// Adding

static td_code make_current(td_claim *claim, td_bundle *bundle, bool keeps_current,
                            td_bundle **out_replaced, td_error *error) {
  td_entry *entry = claim->entry;
  if (!entry) {
    claim->entry = td_index_add(&claim->store->index, bundle, error);
    return claim->entry ? TD_OK : TD_RESOURCE_EXHAUSTED;
  }
  if (keeps_current) {
    TD_TRY(td_entry_keep(entry, entry->current, error));
  } else {
    count_out(claim->store, entry->current);
    *out_replaced = entry->current;
  }
  count_as_current(entry->current, false);
  entry->current = bundle;
  entry->change.is_being_taken = false;
  return TD_OK;
}

td_code td_claim_install(td_claim *claim, td_bundle *bundle, bool keeps_current,
                         td_bundle **out_replaced, td_error *error) {
  *out_replaced = NULL;
  TD_TRY(count_in(claim->store, bundle, error));
  td_code code = make_current(claim, bundle, keeps_current, out_replaced, error);
  if (code)
    count_out(claim->store, bundle);
  else
    count_as_current(td_bundle_retain(bundle), true);
  return code;
}

td_code td_claim_keep(td_claim *claim, td_bundle *bundle, td_error *error) {
  TD_TRY(count_in(claim->store, bundle, error));
  td_code code = td_entry_keep(claim->entry, bundle, error);
  if (code)
    count_out(claim->store, bundle);
  else
    td_bundle_retain(bundle);
  return code;
}

// Removing

td_code td_claim_erase(td_claim *claim, td_bundle *bundle, const td_bundle *successor,
                       td_error *error) {
  if (!td_device_has_files(bundle->device)) return TD_OK;
  TD_ASSERT(claim->is_listed);
  pthread_mutex_unlock(&claim->store->lock);
  td_code code = bundle->device->ops->erase(bundle, successor, error);
  pthread_mutex_lock(&claim->store->lock);
  return code;
}

td_code td_claim_discard(td_claim *claim, td_bundle *bundle, const td_bundle *successor,
                         td_error *error) {
  if (!bundle) return TD_OK;
  td_code code = td_claim_erase(claim, bundle, successor, error);
  release_later(claim, bundle);
  return code;
}

td_code td_claim_drop(td_claim *claim, td_bundle *bundle, const td_bundle *successor,
                      td_error *error) {
  td_entry_drop(claim->entry, bundle);
  count_out(claim->store, bundle);
  return td_claim_discard(claim, bundle, successor, error);
}

TD_NOINLINE td_code td_claim_trim(td_claim *claim, size_t keep, td_error *error) {
  td_entry *entry = claim->entry;
  td_code last = TD_OK;
  while (td_entry_older_count(entry) >= keep) {
    td_code code = td_claim_drop(claim, entry->history->bundles[0], entry->current, error);
    if (code) last = code;
  }
  return last;
}

// Once in a billion, the counter has to wait for the disk, and that may fail. The removal then
// shares the last number, which only a watcher that resumes from that very number would pass over.
void td_announce_removal(td_store *store, td_note removal) {
  TD_ASSERT(td_is_locked(&store->lock));
  td_versions_pass(&store->versions, removal.version);
  if (td_versions_next(&store->versions, &removal.position, NULL))
    removal.position = store->versions.last;
  if (!removal.version) removal.version = removal.position;
  td_feed_add_removal(&store->feed, removal);
}

static void uninstall(td_claim *claim, td_change_kind kind) {
  td_store *store = claim->store;
  td_bundle *current = claim->entry->current;
  // Followers compare the number with the origin's versions, which this store's own may far exceed.
  uint64_t version = claim->origin_version;
  if (!version && td_bundle_is_followed(current)) version = current->version + 1;
  td_feed_unlink(&store->feed, &claim->entry->change);
  td_deltas_forget(&store->deltas, claim->name);
  td_index_remove(&store->index, claim->entry);
  claim->entry = NULL;
  td_announce_removal(
      store, (td_note){.change.kind = (uint8_t)kind, .name = claim->name, .version = version});
  count_out(store, current);
  count_as_current(current, false);
  release_later(claim, current);
}

// The oldest goes first, so that no crash can leave an older version as the current one.
TD_NOINLINE td_code td_claim_remove(td_claim *claim, td_change_kind kind, td_error *error) {
  td_entry *entry = claim->entry;
  td_code last = TD_OK;
  claim->is_removing = true;
  for (;;) {
    td_bundle *oldest = td_entry_at(entry, td_entry_older_count(entry));
    td_code code = td_claim_erase(claim, oldest, NULL, error);
    if (code && kind != TD_EXPIRY) return code;
    if (code) last = code;
    if (oldest == entry->current) break;
    td_entry_drop(entry, oldest);
    count_out(claim->store, oldest);
    release_later(claim, oldest);
  }
  uninstall(claim, kind);
  return last;
}
