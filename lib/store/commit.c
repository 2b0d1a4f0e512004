// Making a bundle the current version of its name.
#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "store/claim.h"
#include "store/copy.h"
#include "store/quota.h"

// One attempt to commit a bundle.
struct attempt {
  td_store *store;
  td_bundle *bundle;
  const td_terms *terms;
  td_claim target;
  td_claim source;         // Only a move claims a source.
  td_note pending;         // Holds the version's place in the feed while a device commits.
  td_device *other_device; // Set if the name must stay on another device than the bundle's.
  td_commit *commit;
};

// Returns the device that the terms keep the name on, or NULL if any will do.
static td_device *kept_device(const td_store *store, const td_bundle *current,
                              const td_terms *terms) {
  if (!terms->keeps_device || !current) return NULL;
  td_device *device = current->device;
  if (device == store->devices.saved[device->spec.index]) return NULL;
  bool would_weaken = terms->source && terms->source->device->persistence > device->persistence;
  return would_weaken ? terms->source->device : device;
}

// A version that a taker holds must not reappear under another name or number.
static td_code check_not_taken(const td_claim *claim, td_error *error) {
  if (!claim->entry->change.is_being_taken) return TD_OK;
  return td_fail(error, TD_ABORTED, "bundle %s is being taken", td_quote(claim->name).text);
}

// A move claims both names at once, so that of all who move or take a version only one succeeds.
TD_NOINLINE static td_code claim_both(struct attempt *self, td_error *error) {
  td_store *store = self->store;
  while (td_is_claimed(store, self->source.name) || td_is_claimed(store, self->target.name))
    pthread_cond_wait(&store->claim_ended, &store->lock);
  TD_TRY(td_claim_begin(&self->source, true, true));
  TD_TRY(td_claim_begin(&self->target, true, true));
  TD_TRY(td_terms_check((td_terms){.if_version = self->terms->source->version}, self->source.name,
                        td_claim_current(&self->source), error));
  return check_not_taken(&self->source, error);
}

static uint32_t keep_after(const struct attempt *self, const td_bundle *current) {
  if (self->terms->keep) return self->terms->keep;
  return (uint32_t)td_max(current ? current->keep : 1,
                          self->terms->source ? self->terms->source->keep : 1);
}

// The version keeps its origin's number, and gets a later one for its place in the feed.
TD_NOINLINE static td_code number_as_origin(struct attempt *self, td_error *error) {
  td_bundle_extras *extras = td_bundle_extend(self->bundle, error);
  if (!extras) return TD_RESOURCE_EXHAUSTED;
  self->bundle->version = self->terms->origin_version;
  td_versions_pass(&self->store->versions, self->terms->origin_version);
  return td_versions_next(&self->store->versions, &extras->position, error);
}

// Numbers the bundle. A move first sets numbers aside for the source's older versions.
static td_code number(struct attempt *self, td_error *error) {
  td_bundle *bundle = self->bundle;
  if (self->terms->expires) bundle->expires = td_min(self->terms->expires, INT64_MAX);
  if (self->terms->origin_version) return number_as_origin(self, error);
  size_t count = 1 + (self->terms->source ? td_entry_older_count(self->source.entry) : 0);
  for (size_t i = 0; i < count; i++)
    TD_TRY(td_versions_next(&self->store->versions, &bundle->version, error));
  if (self->terms->ttl_ms)
    bundle->expires =
        td_min(td_add(td_wall_now(), td_multiply(self->terms->ttl_ms, 1000)), INT64_MAX);
  return TD_OK;
}

static td_code commit_on_device(struct attempt *self, td_error *error) {
  td_store *store = self->store;
  td_bundle *bundle = self->bundle;
  if (!bundle->device->ops->commit) return TD_OK;
  self->pending = (td_note){{.kind = TD_PENDING_COMMIT},
                            self->target.name,
                            bundle->version,
                            .position = td_bundle_position(bundle)};
  td_feed_put(&store->feed, &self->pending.change, NULL);
  pthread_mutex_unlock(&store->lock);
  td_code code = bundle->device->ops->commit(bundle, error);
  pthread_mutex_lock(&store->lock);
  return code;
}

// Gives the target one of the source's older versions, on the device that it is on.
static td_code move_older(struct attempt *self, size_t age, td_error *error) {
  const td_bundle *older = td_entry_at(self->source.entry, age);
  td_device *device = older->device;
  td_bundle *copy = NULL;
  pthread_mutex_unlock(&self->store->lock);
  td_code code = td_bundle_copy(older, device, self->target.name, &copy, error);
  if (code == TD_OK) {
    copy->version = self->bundle->version - age;
    copy->keep = self->bundle->keep;
    if (device->ops->commit) code = device->ops->commit(copy, error);
  }
  pthread_mutex_lock(&self->store->lock);
  if (code == TD_OK && (code = td_claim_keep(&self->target, copy, error)))
    (void)!td_claim_erase(&self->target, copy, NULL, NULL);
  td_bundle_release(copy);
  return code == TD_DATA_LOSS ? TD_OK : code;
}

TD_NOINLINE static td_code finish_move(struct attempt *self, td_error *error) {
  for (size_t age = 1; td_entry_at(self->source.entry, age); age++)
    TD_TRY(move_older(self, age, error));
  return td_claim_remove(&self->source, TD_REMOVAL, error);
}

// The change has been made by now, so a failure must not look like a refusal.
static td_code clear_away(struct attempt *self, td_bundle *replaced, td_error *error) {
  size_t keep = self->bundle->keep;
  td_code discarded = td_claim_discard(&self->target, replaced, self->bundle, error);
  if (!discarded && !self->target.entry->history && !self->terms->source) return TD_OK;
  td_code trimmed = td_claim_trim(&self->target, keep, error);
  td_code moved = self->terms->source ? finish_move(self, error) : TD_OK;
  td_code trimmed_again = td_claim_trim(&self->target, keep, error);
  if (moved) return td_wrap(error, TD_UNKNOWN, "the copy is in place, but its source may stay too");
  if (!discarded && !trimmed && !trimmed_again) return TD_OK;
  return td_wrap(error, TD_UNKNOWN,
                 "the new version is in place, but a restart may bring the old one back");
}

// Returns the version that the commit will drop first, or NULL.
static const td_bundle *first_dropped(const td_entry *entry, bool keeps_current, size_t keep) {
  if (!entry || !keeps_current) return entry ? entry->current : NULL;
  size_t older = td_entry_older_count(entry);
  return older + 2 > keep ? td_entry_at(entry, older) : NULL;
}

// The new version is safe before any old one's file goes, and both happen before the caller hears.
// A name that has expired starts anew, so its history goes first, where no crash can bring it back.
static td_code replace(struct attempt *self, const td_bundle *current, td_error *error) {
  td_claim *target = &self->target;
  td_bundle *bundle = self->bundle;
  bundle->keep = keep_after(self, current);
  bundle->is_evictable = self->terms->evictable;
  if (current && self->terms->supersedes)
    TD_TRY(td_bundle_set_supersedes(bundle, current->version, error));
  bool keeps_current = current && bundle->keep > 1 && !self->terms->supersedes;
  const td_bundle *dropped = first_dropped(target->entry, keeps_current, bundle->keep);
  TD_TRY(td_claim_prepare_saving(target, bundle, dropped, self->terms->may_block, error));
  if (!current && target->entry && target->entry->history)
    TD_TRY(td_claim_remove(target, TD_EXPIRY, error));
  TD_TRY(number(self, error));
  TD_TRY(commit_on_device(self, error));
  td_bundle *replaced;
  td_code code = td_claim_install(target, bundle, keeps_current, &replaced, error);
  if (code) {
    (void)!td_claim_erase(target, bundle, NULL, NULL);
    return code;
  }
  td_change *pending = &self->pending.change;
  td_feed_put(&self->store->feed, &target->entry->change, pending->is_in_feed ? pending : NULL);
  *self->commit = (td_commit){bundle->version, current ? current->version : 0};
  return clear_away(self, replaced, error);
}

static td_code claim_and_replace(struct attempt *self, td_error *error) {
  const td_terms *terms = self->terms;
  bool is_slow =
      self->bundle->device->ops->commit || td_versions_would_block(&self->store->versions);
  TD_TRY(terms->source ? claim_both(self, error)
                       : td_claim_begin(&self->target, is_slow, terms->may_block));
  const td_bundle *current = td_claim_current(&self->target);
  TD_TRY(td_terms_check(*terms, self->target.name, current, error));
  if (terms->supersedes && current) TD_TRY(check_not_taken(&self->target, error));
  td_device *kept = kept_device(self->store, current, terms);
  if (!kept || kept == self->bundle->device) return replace(self, current, error);
  self->other_device = kept;
  return TD_OK;
}

static td_code check_guard(td_store *store, const char *name, const td_terms *terms,
                           td_error *error) {
  if (!store->guard || terms->origin_version) return TD_OK;
  if (terms->source)
    TD_TRY(td_store_check_guard(store, td_bundle_name(terms->source), true, error));
  return td_store_check_guard(store, name, false, error);
}

TD_FLATTEN td_code td_store_try_commit(td_store *store, td_bundle *bundle, const td_terms *terms,
                                       td_commit *out_commit, td_device **out_device,
                                       td_error *error) {
  *out_device = NULL;
  TD_TRY(check_guard(store, td_bundle_name(bundle), terms, error));
  struct attempt self = {.store = store,
                         .bundle = bundle,
                         .terms = terms,
                         .commit = out_commit,
                         .target = {.store = store, .name = td_bundle_name(bundle)}};
  if (terms->source)
    self.source = (td_claim){.store = store, .name = td_bundle_name(terms->source)};
  pthread_mutex_lock(&store->lock);
  td_code code = claim_and_replace(&self, error);
  if (self.pending.change.is_in_feed) { // The commit has failed, so its watchers can go on.
    td_feed_unlink(&store->feed, &self.pending.change);
    td_feed_announce(&store->feed, self.target.name, NULL);
  }
  td_claim_end(&self.source);
  td_claim_end(&self.target);
  pthread_mutex_unlock(&store->lock);
  td_claim_fini(&self.source);
  td_claim_fini(&self.target);
  *out_device = self.other_device;
  return code;
}

td_code td_store_check_terms(td_store *store, const char *name, td_terms terms,
                             td_device **inout_device, td_error *error) {
  if (terms.push) {
    td_device *own = terms.keeps_device ? td_queue_device(store, name) : NULL;
    if (own) *inout_device = own;
    return TD_OK;
  }
  pthread_mutex_lock(&store->lock);
  const td_entry *entry = td_store_find_entry(store, name);
  td_code code = td_terms_check(terms, name, entry ? entry->current : NULL, error);
  td_device *kept = kept_device(store, entry ? entry->current : NULL, &terms);
  pthread_mutex_unlock(&store->lock);
  if (kept) *inout_device = kept;
  TD_TRY(check_guard(store, name, &terms, error));
  return code == TD_OK && terms.is_update && !entry ? td_store_fail_absent(name, error) : code;
}

static td_code commit_to(td_store *store, td_bundle *bundle, td_device *device,
                         const td_terms *terms, td_commit *out_commit, td_error *error) {
  td_code code = TD_OK;
  td_bundle *copy = NULL;
  while (code == TD_OK && device) {
    if (device != bundle->device) {
      bool is_quick = device->is_in_memory && bundle->device->is_in_memory;
      td_bundle *previous = copy;
      code = is_quick || terms->may_block
                 ? td_bundle_copy(bundle, device, td_bundle_name(bundle), &copy, error)
                 : TD_WOULD_BLOCK;
      if (code) break;
      td_bundle_release(previous);
      bundle = copy;
    }
    code = td_store_try_commit(store, bundle, terms, out_commit, &device, error);
  }
  td_bundle_release(copy);
  return code;
}

static td_code commit_whole(td_store *store, td_bundle *bundle, td_device *device,
                            const td_terms *terms, td_commit *out_commit, td_error *error) {
  if (terms->quota) return td_quota_commit(bundle, device, *terms, out_commit, error);
  if (terms->push) return td_queue_push(store, bundle, device, terms, out_commit, error);
  return commit_to(store, bundle, device, terms, out_commit, error);
}

// Fails with TD_ABORTED if another version comes while this one is being made.
static td_code try_update(td_store *store, const td_bundle *changes, td_device *device,
                          td_terms terms, td_commit *out_commit, td_error *error) {
  td_bundle *base;
  td_bundle *merged = NULL;
  TD_TRY(td_store_get(store, td_bundle_name(changes), &base, error));
  if (terms.keeps_device) device = base->device;
  td_code code = td_terms_check(terms, td_bundle_name(base), base, error);
  if (code == TD_OK) code = td_bundle_merge(base, changes, device, &merged, error);
  terms.if_version = base->version;
  terms.is_update = false;
  td_bundle_release(base);
  if (code == TD_OK) code = commit_whole(store, merged, device, &terms, out_commit, error);
  td_bundle_release(merged);
  return code;
}

TD_NOINLINE static td_code update(td_store *store, const td_bundle *changes, td_device *device,
                                  const td_terms *terms, td_commit *out_commit, td_error *error) {
  if (!terms->may_block) return TD_WOULD_BLOCK;
  for (;;) {
    td_code code = try_update(store, changes, device, *terms, out_commit, error);
    if (code != TD_ABORTED || terms->if_version) return code;
  }
}

td_code td_store_commit_on(td_store *store, td_bundle *bundle, td_device *device,
                           const td_terms *terms, td_commit *out_commit, td_error *error) {
  if (terms->is_update) return update(store, bundle, device, terms, out_commit, error);
  return commit_whole(store, bundle, device, terms, out_commit, error);
}

td_code td_store_commit(td_store *store, td_bundle *bundle, td_device *device, td_terms terms,
                        td_commit *out_commit, td_error *error) {
  return td_store_commit_on(store, bundle, device, &terms, out_commit, error);
}
