// Building the entries from the versions that a start finds, which come in any order.
#include <stdlib.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "device/transfer.h"
#include "store/claim.h"

static bool is_damaged(const td_bundle *bundle) {
  return td_bundle_check_known(bundle, NULL) != TD_OK;
}

// Of two with one version, a sound copy that has been put back takes over from the damaged file.
static td_code adopt(td_claim *claim, td_bundle *bundle, td_error *error) {
  TD_TRY(td_claim_begin(claim, true, true));
  td_versions_pass(&claim->store->versions, bundle->version);
  td_entry *entry = claim->entry;
  td_bundle *twin = entry ? td_entry_find(entry, bundle->version) : NULL;
  if (twin && is_damaged(bundle)) return td_claim_erase(claim, bundle, NULL, error);
  if (entry && bundle->version < entry->current->version) {
    if (twin) TD_TRY(td_claim_drop(claim, twin, NULL, error));
    return td_claim_keep(claim, bundle, error);
  }
  td_bundle *replaced;
  TD_TRY(td_claim_install(claim, bundle, !twin, &replaced, error));
  return td_claim_discard(claim, replaced, NULL, error);
}

td_code td_store_adopt(td_store *store, td_bundle *bundle, td_error *error) {
  if (td_bundle_is_item(bundle)) return td_queue_adopt(store, bundle, error);
  td_claim claim = {.store = store, .name = td_bundle_name(bundle)};
  pthread_mutex_lock(&store->lock);
  td_code code = adopt(&claim, bundle, error);
  td_claim_end(&claim);
  pthread_mutex_unlock(&store->lock);
  td_claim_fini(&claim);
  return code;
}

// A crash in a change of device can leave the same content twice, and only one of them counts.
static td_code drop_superseded(td_claim *claim, td_error *error) {
  const td_bundle *bundle;
  for (size_t age = 0; (bundle = td_entry_at(claim->entry, age)); age++) {
    uint64_t superseded = td_bundle_supersedes(bundle);
    td_bundle *stale = superseded ? td_entry_find(claim->entry, superseded) : NULL;
    if (stale) TD_TRY(td_claim_drop(claim, stale, bundle, error));
  }
  return TD_OK;
}

// A power cut can bring back the files that an older version dropped, so its `keep` counts too.
static size_t count_kept(const td_entry *entry) {
  size_t count = entry->current->keep;
  const td_bundle *bundle;
  for (size_t age = 1; (bundle = td_entry_at(entry, age)); age++) {
    if (!is_damaged(bundle)) count = td_min(count, age + bundle->keep);
  }
  return count;
}

// A damaged file may not tell how many versions its name keeps, so the newest sound one does.
static td_code trim(td_claim *claim, td_error *error) {
  TD_TRY(td_claim_begin(claim, true, true));
  TD_TRY(drop_superseded(claim, error));
  td_bundle *current = claim->entry->current;
  size_t age = 0;
  while (is_damaged(td_entry_at(claim->entry, age)) && td_entry_at(claim->entry, age + 1))
    age++;
  current->keep = td_entry_at(claim->entry, age)->keep;
  return td_claim_trim(claim, count_kept(claim->entry), error);
}

static int compare_versions(const void *left, const void *right) {
  uint64_t a = (*(td_entry *const *)left)->current->version;
  uint64_t b = (*(td_entry *const *)right)->current->version;
  return (a > b) - (a < b);
}

static td_code settle(td_store *store, td_entry **entries, td_error *error) {
  size_t count = 0;
  for (td_entry *entry = td_index_seek(&store->index, "", ""); entry;
       entry = td_index_next(entry)) {
    entries[count++] = entry;
    if (!entry->history) continue;
    td_claim claim = {.store = store, .name = td_bundle_name(entry->current)};
    td_code code = trim(&claim, error);
    td_claim_end(&claim);
    td_claim_fini(&claim);
    TD_TRY(code);
  }
  qsort(entries, count, sizeof(td_entry *), compare_versions);
  for (size_t i = 0; i < count; i++) {
    td_feed_put(&store->feed, &entries[i]->change, NULL);
    if (entries[i]->current->is_evictable)
      td_eviction_touch(&store->room.eviction, entries[i]->current);
  }
  store->feed.floor = store->versions.last;
  return TD_OK;
}

td_code td_store_settle(td_store *store, td_error *error) {
  size_t size = (store->index.count + 1) * sizeof(td_entry *);
  td_entry **entries = td_allocate(NULL, size, error);
  if (!entries) return TD_RESOURCE_EXHAUSTED;
  pthread_mutex_lock(&store->lock);
  td_code code = settle(store, entries, error);
  pthread_mutex_unlock(&store->lock);
  td_deallocate(NULL, entries, size);
  return code;
}
