// The ways in which a name goes: it is removed, it expires, or it is taken.
#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "base/text.h"
#include "store/claim.h"

static td_code remove_name(td_claim *claim, td_terms terms, td_error *error) {
  TD_TRY(td_claim_begin(claim, td_versions_would_block(&claim->store->versions), terms.may_block));
  const td_bundle *current = td_claim_current(claim);
  if (!current) return td_store_fail_absent(claim->name, error);
  TD_TRY(td_terms_check(terms, claim->name, current, error));
  TD_TRY(td_claim_prepare_saving(claim, NULL, current, terms.may_block, error));
  td_code code = td_claim_remove(claim, TD_REMOVAL, error);
  return code ? td_wrap(error, code, "it is still served, but a restart may find it removed")
              : TD_OK;
}

static void add_receipt(td_store *store, uint64_t receipt) {
  if (!store->receipts) store->receipts = td_allocate(NULL, TD_RECEIPTS * sizeof receipt, NULL);
  if (store->receipts) store->receipts[store->receipt_count++ % TD_RECEIPTS] = receipt;
}

static bool has_receipt(const td_store *store, uint64_t receipt) {
  for (size_t i = 0; i < td_min(store->receipt_count, TD_RECEIPTS); i++) {
    if (store->receipts[i] == receipt) return true;
  }
  return false;
}

// A repeat finds its version gone, so only a removal that fails has to look for its receipt.
td_code td_store_delete_once(td_store *store, const char *name, td_terms terms, uint64_t receipt,
                             td_error *error) {
  if (!terms.origin_version) TD_TRY(td_store_check_guard(store, name, true, error));
  td_claim claim = {.store = store, .name = name, .origin_version = terms.origin_version};
  pthread_mutex_lock(&store->lock);
  td_code code = remove_name(&claim, terms, error);
  if (receipt && code == TD_OK) add_receipt(store, receipt);
  if (receipt && (code == TD_NOT_FOUND || code == TD_ABORTED) && has_receipt(store, receipt))
    code = TD_OK;
  td_claim_end(&claim);
  pthread_mutex_unlock(&store->lock);
  td_claim_fini(&claim);
  return code == TD_NOT_FOUND ? td_queue_fail_no_bundle(store, name, error) : code;
}

td_code td_store_delete(td_store *store, const char *name, td_terms terms, td_error *error) {
  return td_store_delete_once(store, name, terms, 0, error);
}

void td_store_pass_on_removal(td_store *store, const char *name, uint64_t origin_version) {
  td_note removal = {{.kind = TD_REMOVAL}, name, origin_version, .is_passed_on = true};
  pthread_mutex_lock(&store->lock);
  td_announce_removal(store, removal);
  pthread_mutex_unlock(&store->lock);
}

td_code td_store_remove(td_store *store, const char *name, td_error *error) {
  return td_store_delete(store, name, (td_terms){.may_block = true}, error);
}

static td_code drop_history(td_claim *claim, uint64_t version, td_error *error) {
  TD_TRY(td_claim_begin(claim, true, true));
  for (td_entry *entry = claim->entry; entry && entry->history;) {
    td_bundle *oldest = entry->history->bundles[0];
    if (oldest->version >= version) break;
    TD_TRY(td_claim_prepare_saving(claim, NULL, oldest, true, error));
    td_deltas_forget(&claim->store->deltas, claim->name);
    TD_TRY(td_claim_drop(claim, oldest, entry->current, error));
  }
  return TD_OK;
}

td_code td_store_drop_history(td_store *store, const char *name, uint64_t version,
                              td_error *error) {
  td_claim claim = {.store = store, .name = name};
  pthread_mutex_lock(&store->lock);
  td_code code = drop_history(&claim, version, error);
  td_claim_end(&claim);
  pthread_mutex_unlock(&store->lock);
  td_claim_fini(&claim);
  return code;
}

// The snapshot may have older versions of the name, which a start would serve once the current
// one's file is gone.
static td_code expire_name(td_claim *claim, td_error *error) {
  td_code retired =
      claim->entry->history ? td_claim_prepare_saving(claim, NULL, NULL, true, error) : TD_OK;
  TD_TRY(td_claim_remove(claim, TD_EXPIRY, error));
  return retired;
}

static td_code expire(td_claim *claim, td_bundle *bundle, td_error *error) {
  TD_TRY(td_claim_begin(claim, false, true));
  if (!claim->entry || td_entry_find(claim->entry, bundle->version) != bundle) return TD_OK;
  if (claim->entry->current == bundle) return expire_name(claim, error);
  td_deltas_forget(&claim->store->deltas, claim->name);
  return td_claim_drop(claim, bundle, claim->entry->current, error);
}

void td_store_expire(td_store *store, td_bundle *bundle) {
  td_claim claim = {.store = store, .name = td_bundle_name(bundle)};
  td_error error;
  pthread_mutex_lock(&store->lock);
  td_code code = expire(&claim, bundle, &error);
  td_claim_end(&claim);
  pthread_mutex_unlock(&store->lock);
  td_claim_fini(&claim);
  if (code) td_store_notice(store, &error);
}

static td_code begin_take(td_entry *entry, const td_bundle *bundle, td_error *error) {
  const char *name = td_bundle_name(bundle);
  TD_TRY(td_terms_check((td_terms){.if_version = bundle->version}, name,
                        entry ? entry->current : NULL, error));
  if (!entry || entry->change.is_being_taken)
    return td_fail(error, TD_NOT_FOUND, "another taker has bundle %s", td_quote(name).text);
  entry->change.is_being_taken = true;
  return TD_OK;
}

// A move that is under way has its claim, and will remove the version whatever a taker does.
td_code td_store_begin_take(td_store *store, const td_bundle *bundle, bool may_block,
                            td_error *error) {
  const char *name = td_bundle_name(bundle);
  TD_TRY(td_store_check_guard(store, name, true, error));
  pthread_mutex_lock(&store->lock);
  while (may_block && td_is_claimed(store, name))
    pthread_cond_wait(&store->claim_ended, &store->lock);
  td_code code = td_is_claimed(store, name)
                     ? TD_WOULD_BLOCK
                     : begin_take(td_store_find_entry(store, name), bundle, error);
  pthread_mutex_unlock(&store->lock);
  return code;
}

void td_store_end_take(td_store *store, const char *name, uint64_t version) {
  pthread_mutex_lock(&store->lock);
  td_entry *entry = td_store_find_entry(store, name);
  if (entry && entry->current->version == version) {
    entry->change.is_being_taken = false;
    td_feed_announce(&store->feed, name, NULL);
  }
  pthread_mutex_unlock(&store->lock);
}

bool td_store_has_file(td_store *store, const td_bundle *bundle) {
  const char *name = td_bundle_name(bundle);
  pthread_mutex_lock(&store->lock);
  while (td_is_being_removed(store, name))
    pthread_cond_wait(&store->claim_ended, &store->lock);
  pthread_mutex_unlock(&store->lock);
  return td_store_has(store, bundle);
}
