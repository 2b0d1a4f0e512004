// Every change to a name.
//
// A change that touches only memory happens in one hold of the lock. One that touches a device
// claims the name first, and lets go of the lock while it waits. So the changes to one name are in
// one order, on the devices as in the index, and those to other names go on meanwhile.
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "store/internal.h"

struct td_claim {
  LIST_ENTRY(td_claim) link;
  const char *name;
  bool is_removal;
  bool is_listed;
  td_bundle *current; // It may have expired.
};

// Up to td_store_commit, everything here is called with the lock held.

static const struct td_claim *find_claim(const td_store *store, const char *name) {
  const struct td_claim *claim;
  LIST_FOREACH (claim, &store->claims, link) {
    if (strcmp(claim->name, name) == 0) return claim;
  }
  return NULL;
}

static bool has_file(const td_bundle *bundle) {
  return bundle && td_device_has_files(bundle->device);
}

static td_code claim_name(td_store *store, struct td_claim *claim, bool is_slow, bool may_block) {
  if (claim->is_listed) return TD_OK;
  while (find_claim(store, claim->name)) {
    if (!may_block) return TD_WOULD_BLOCK;
    pthread_cond_wait(&store->claim_ended, &store->lock);
  }
  claim->current = td_bundle_index_find(&store->index, claim->name);
  if (!is_slow && !has_file(claim->current)) return TD_OK;
  if (!may_block) return TD_WOULD_BLOCK;
  LIST_INSERT_HEAD(&store->claims, claim, link);
  claim->is_listed = true;
  return TD_OK;
}

static void end_claim(td_store *store, struct td_claim *claim) {
  if (!claim->is_listed) return;
  LIST_REMOVE(claim, link);
  pthread_cond_broadcast(&store->claim_ended);
}

static td_code check_terms(const td_bundle *current, const char *name, td_terms terms,
                           td_error *error) {
  if (current && td_bundle_has_expired(current)) current = NULL;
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

// These two let go of the lock while they wait, so the name must be claimed.

static td_code commit_on_device(td_store *store, td_bundle *bundle, td_error *error) {
  if (!bundle->storage) return TD_OK;
  pthread_mutex_unlock(&store->lock);
  td_code code = bundle->device->ops->commit(bundle, error);
  pthread_mutex_lock(&store->lock);
  return code;
}

static td_code erase(td_store *store, td_bundle *bundle, const td_bundle *successor,
                     td_error *error) {
  if (!has_file(bundle)) return TD_OK;
  pthread_mutex_unlock(&store->lock);
  td_code code = bundle->device->ops->erase(bundle, successor, error);
  pthread_mutex_lock(&store->lock);
  return code;
}

static void count_out(td_store *store, td_bundle *bundle) {
  td_expiry_remove(&store->expiry, bundle);
  bundle->device->bundle_count--;
  bundle->device->bundle_bytes -= bundle->size;
}

// Hands over the index's reference to what was replaced.
static td_code install(td_store *store, td_bundle *bundle, td_bundle **out_replaced,
                       td_error *error) {
  TD_TRY(td_expiry_add(&store->expiry, bundle, error));
  td_code code = td_bundle_index_put(&store->index, bundle, out_replaced, error);
  if (code) {
    td_expiry_remove(&store->expiry, bundle);
    return code;
  }
  td_bundle_retain(bundle);
  if (*out_replaced) count_out(store, *out_replaced);
  bundle->device->bundle_count++;
  bundle->device->bundle_bytes += bundle->size;
  td_watchers_announce(&store->watchers, bundle, false);
  return TD_OK;
}

static td_bundle *uninstall(td_store *store, td_bundle *bundle) {
  td_watchers_announce(&store->watchers, bundle, true);
  count_out(store, bundle);
  return td_bundle_index_remove(&store->index, td_bundle_name(bundle));
}

// The new version is safe before the old one's file goes, and both happen before the caller hears.
static td_code replace(td_store *store, struct td_claim *claim, td_bundle *bundle, td_terms terms,
                       td_bundle **out_replaced, td_error *error) {
  bool is_slow = bundle->storage || td_versions_would_block(&store->versions);
  TD_TRY(claim_name(store, claim, is_slow, terms.may_block));
  TD_TRY(check_terms(claim->current, claim->name, terms, error));
  TD_TRY(td_versions_next(&store->versions, &bundle->version, error));
  if (terms.ttl_ms)
    bundle->expires = td_min(td_add(td_wall_now(), td_multiply(terms.ttl_ms, 1000)), INT64_MAX);
  TD_TRY(commit_on_device(store, bundle, error));
  td_code code = install(store, bundle, out_replaced, error);
  if (code) {
    erase(store, bundle, NULL, NULL);
    return code;
  }
  code = erase(store, *out_replaced, bundle, error);
  return code ? td_wrap(error, code,
                        "the new version is in place, but a restart may bring the old one back")
              : TD_OK;
}

static td_code delete_current(td_store *store, struct td_claim *claim, td_terms terms,
                              td_bundle **out_removed, td_error *error) {
  TD_TRY(claim_name(store, claim, false, terms.may_block));
  if (!claim->current || td_bundle_has_expired(claim->current))
    return td_store_fail_absent(claim->name, error);
  TD_TRY(check_terms(claim->current, claim->name, terms, error));
  td_code code = erase(store, claim->current, NULL, error);
  if (code) return td_wrap(error, code, "it is still served, but a restart may find it removed");
  *out_removed = uninstall(store, claim->current);
  return TD_OK;
}

// Both names are claimed at once, so that of all who move or take a version only one succeeds.
static td_code move(td_store *store, struct td_claim *from, struct td_claim *to, td_bundle *bundle,
                    uint64_t version, td_bundle *out_displaced[2], td_error *error) {
  while (find_claim(store, from->name) || find_claim(store, to->name))
    pthread_cond_wait(&store->claim_ended, &store->lock);
  TD_TRY(claim_name(store, from, true, true));
  TD_TRY(claim_name(store, to, true, true));
  TD_TRY(check_terms(from->current, from->name, (td_terms){.if_version = version}, error));
  TD_TRY(replace(store, to, bundle, (td_terms){.may_block = true}, &out_displaced[0], error));
  td_code code = erase(store, from->current, NULL, error);
  if (code) return td_wrap(error, code, "the copy is in place, but its source may stay too");
  out_displaced[1] = uninstall(store, from->current);
  return TD_OK;
}

static td_code adopt(td_store *store, td_bundle *bundle, td_bundle **out_replaced,
                     td_error *error) {
  td_versions_pass(&store->versions, bundle->version);
  const td_bundle *rival = td_bundle_index_find(&store->index, td_bundle_name(bundle));
  // Damaged files are found first, so a sound copy that has been put back takes over from its twin.
  if (rival && rival->version > bundle->version) return erase(store, bundle, NULL, error);
  TD_TRY(install(store, bundle, out_replaced, error));
  return erase(store, *out_replaced, NULL, error);
}

td_code td_store_commit(td_store *store, td_bundle *bundle, td_terms terms, td_error *error) {
  struct td_claim claim = {.name = td_bundle_name(bundle)};
  td_bundle *replaced = NULL;
  pthread_mutex_lock(&store->lock);
  td_code code = replace(store, &claim, bundle, terms, &replaced, error);
  end_claim(store, &claim);
  pthread_mutex_unlock(&store->lock);
  td_bundle_release(replaced);
  return code;
}

td_code td_store_delete(td_store *store, const char *name, td_terms terms, td_error *error) {
  struct td_claim claim = {.name = name, .is_removal = true};
  td_bundle *removed = NULL;
  pthread_mutex_lock(&store->lock);
  td_code code = delete_current(store, &claim, terms, &removed, error);
  end_claim(store, &claim);
  pthread_mutex_unlock(&store->lock);
  td_bundle_release(removed);
  return code;
}

td_code td_store_rename(td_store *store, const td_bundle *source, td_bundle *copy,
                        td_error *error) {
  struct td_claim from = {.name = td_bundle_name(source), .is_removal = true};
  struct td_claim to = {.name = td_bundle_name(copy)};
  td_bundle *displaced[2] = {0};
  pthread_mutex_lock(&store->lock);
  td_code code = move(store, &from, &to, copy, source->version, displaced, error);
  end_claim(store, &from);
  end_claim(store, &to);
  pthread_mutex_unlock(&store->lock);
  td_bundle_release(displaced[0]);
  td_bundle_release(displaced[1]);
  return code;
}

// Nobody else is using the store yet, so this needs no claim.
td_code td_store_adopt(td_store *store, td_bundle *bundle, td_error *error) {
  td_bundle *replaced = NULL;
  pthread_mutex_lock(&store->lock);
  td_code code = adopt(store, bundle, &replaced, error);
  pthread_mutex_unlock(&store->lock);
  td_bundle_release(replaced);
  return code;
}

void td_store_expire(td_store *store, td_bundle *bundle) {
  struct td_claim claim = {.name = td_bundle_name(bundle), .is_removal = true};
  td_error error;
  pthread_mutex_lock(&store->lock);
  bool is_current =
      claim_name(store, &claim, false, true) == TD_OK && claim.current && claim.current == bundle;
  td_code code = is_current ? erase(store, bundle, NULL, &error) : TD_OK;
  if (is_current) td_bundle_release(uninstall(store, bundle));
  end_claim(store, &claim);
  pthread_mutex_unlock(&store->lock);
  if (code) td_device_notice(&store->devices.context, &error);
}

bool td_store_keeps(td_store *store, const td_bundle *bundle) {
  const char *name = td_bundle_name(bundle);
  pthread_mutex_lock(&store->lock);
  for (const struct td_claim *claim; (claim = find_claim(store, name)) && claim->is_removal;)
    pthread_cond_wait(&store->claim_ended, &store->lock);
  bool is_current = td_bundle_index_find(&store->index, name) == bundle;
  pthread_mutex_unlock(&store->lock);
  return is_current;
}

td_code td_store_check_terms(td_store *store, const char *name, td_terms terms, td_error *error) {
  pthread_mutex_lock(&store->lock);
  td_code code = check_terms(td_bundle_index_find(&store->index, name), name, terms, error);
  pthread_mutex_unlock(&store->lock);
  return code;
}
