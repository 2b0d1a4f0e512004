#include "store/quota.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "store/claim.h"

enum { OWNER_SIZE = 128 };

struct td_quota {
  atomic_size_t references;
  td_store *store;
  uint64_t limit;
  char owner[OWNER_SIZE];
  td_hand hand;
  size_t capacity;
  size_t count;
  td_account *accounts[]; // In the order of their prefixes. None lies within another.
};

static size_t size_of(size_t capacity) {
  return sizeof(td_quota) + capacity * sizeof(td_account *);
}

static int compare_prefixes(const void *a, const void *b) {
  return strcmp((*(td_account *const *)a)->prefix, (*(td_account *const *)b)->prefix);
}

static td_code open_accounts(td_quota *self, const char *const *prefixes, td_error *error) {
  for (; self->count < self->capacity; self->count++) {
    self->accounts[self->count] = td_account_acquire(self->store, prefixes[self->count], error);
    if (!self->accounts[self->count]) return TD_RESOURCE_EXHAUSTED;
  }
  qsort(self->accounts, self->count, sizeof(td_account *), compare_prefixes);
  self->count = 1;
  for (size_t i = 1; i < self->capacity; i++) {
    if (td_account_covers(self->accounts[self->count - 1], self->accounts[i]->prefix))
      td_account_release(self->store, self->accounts[i]);
    else
      self->accounts[self->count++] = self->accounts[i];
  }
  return TD_OK;
}

td_code td_quota_create(td_store *store, const char *owner, const char *const *prefixes,
                        size_t count, uint64_t limit, td_quota **out_quota, td_error *error) {
  if (count == 0) return td_fail(error, TD_INVALID_ARGUMENT, "a quota needs a prefix");
  td_quota *self = td_allocate(NULL, size_of(count), error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_quota){.references = 1, .store = store, .limit = limit, .capacity = count};
  td_hand_init(&self->hand);
  snprintf(self->owner, sizeof self->owner, "%s", owner);
  pthread_mutex_lock(&store->lock);
  td_code code = open_accounts(self, prefixes, error);
  pthread_mutex_unlock(&store->lock);
  if (code)
    td_quota_release(self);
  else
    *out_quota = self;
  return code;
}

td_quota *td_quota_retain(td_quota *quota) {
  if (quota) atomic_fetch_add_explicit(&quota->references, 1, memory_order_relaxed);
  return quota;
}

void td_quota_release(td_quota *quota) {
  if (!quota || --quota->references > 0) return;
  pthread_mutex_lock(&quota->store->lock);
  for (size_t i = 0; i < quota->count; i++)
    td_account_release(quota->store, quota->accounts[i]);
  td_hand_fini(&quota->store->room.eviction, &quota->hand);
  pthread_mutex_unlock(&quota->store->lock);
  td_deallocate(NULL, quota, size_of(quota->capacity));
}

uint64_t td_quota_limit(const td_quota *quota) {
  return quota->limit;
}

// Returns NULL if the name is under none of the quota's prefixes.
static td_account *account_of(const td_quota *self, const char *name) {
  for (size_t i = 0; i < self->count; i++) {
    if (td_account_covers(self->accounts[i], name)) return self->accounts[i];
  }
  return NULL;
}

struct usage {
  uint64_t kept;
  uint64_t held;
};

// The caller holds the store's lock. `own` is left out.
static struct usage usage_of(const td_quota *self, const td_quota_hold *own) {
  struct usage usage = {0};
  for (size_t i = 0; i < self->count; i++) {
    const td_account *account = self->accounts[i];
    usage.kept += account->kept;
    usage.held += account->held - (own->account == account ? own->size : 0);
  }
  return usage;
}

uint64_t td_quota_used(td_quota *quota) {
  pthread_mutex_lock(&quota->store->lock);
  struct usage usage = usage_of(quota, &(td_quota_hold){0});
  pthread_mutex_unlock(&quota->store->lock);
  return usage.kept + usage.held;
}

// Holding

// One send's request for room.
struct demand {
  td_quota *quota;
  td_quota_hold *hold;
  const char *name; // NULL if it is not yet known.
  td_terms terms;
  uint64_t size;
  struct usage usage; // As the last attempt found it.
};

// The charges of the versions that the commit will drop.
static uint64_t count_dropped(const struct demand *self) {
  if (self->terms.push) return 0;
  const td_bundle *source = self->terms.source;
  if (source && account_of(self->quota, td_bundle_name(source)))
    return td_charge_of(source, source->device);
  const td_entry *entry = td_index_find(&self->quota->store->index, self->name);
  if (!entry) return 0;
  const td_bundle *older = entry->current;
  if (self->terms.supersedes) return td_charge_of(older, older->device);
  uint64_t dropped = 0;
  size_t keep = self->terms.keep ? self->terms.keep : entry->current->keep;
  for (size_t age = keep - 1; (older = td_entry_at(entry, age)); age++)
    dropped += td_charge_of(older, older->device);
  return dropped;
}

// Each send in flight counts in full against the others, so only one at a time can pass the limit
// by what it replaces. A change that adds nothing is let through even above a lowered limit.
static uint64_t lack_of(const struct demand *self) {
  uint64_t limit = self->quota->limit;
  uint64_t total = td_add(self->usage.kept + self->usage.held, self->size);
  if (total <= limit) return 0;
  total -= td_min(self->usage.kept, self->name ? count_dropped(self) : UINT64_MAX);
  return total - td_min(total, td_max(limit, self->usage.kept));
}

// Returns 0 if the hold has been given the room, and otherwise the bytes that are lacking.
static uint64_t try_hold(void *subject) {
  struct demand *self = subject;
  td_quota *quota = self->quota;
  td_quota_hold *hold = self->hold;
  pthread_mutex_lock(&quota->store->lock);
  self->usage = usage_of(quota, hold);
  uint64_t lack = lack_of(self);
  if (lack == 0) {
    if (!hold->quota) {
      bool has_choice = self->name && quota->count > 1;
      td_account *account = has_choice ? account_of(quota, self->name) : NULL;
      *hold = (td_quota_hold){td_quota_retain(quota), account ? account : quota->accounts[0], 0};
    }
    hold->account->held += self->size - hold->size;
    hold->size = self->size;
  }
  pthread_mutex_unlock(&quota->store->lock);
  return lack;
}

TD_COLD static td_code refuse(const struct demand *self, td_error *error) {
  td_error in_flight = {""};
  if (self->usage.held > 0)
    td_error_set(&in_flight, ", %s of that by sends in flight",
                 td_format_size(self->usage.held).text);
  return td_fail(error, TD_RESOURCE_EXHAUSTED,
                 "%s more would pass the quota of %s for %s, of which %s is in use%s",
                 td_format_size(self->size).text, td_format_size(self->quota->limit).text,
                 td_quote(self->quota->owner).text,
                 td_format_size(self->usage.kept + self->usage.held).text, in_flight.message);
}

static bool is_covered(const void *demand, const td_bundle *bundle) {
  return account_of(((const struct demand *)demand)->quota, td_bundle_name(bundle));
}

// The versions of the send's own name are left for its commit to drop.
static uint64_t charge_to_gain(const void *demand, const td_bundle *bundle, size_t versions) {
  (void)versions;
  const struct demand *self = demand;
  bool is_own = !self->terms.push && !strcmp(self->name, td_bundle_name(bundle));
  return is_own ? 0 : td_charge_of(bundle, bundle->device);
}

// Nothing is evicted for a change that its terms would refuse.
TD_NOINLINE static td_code evict_and_hold(struct demand *self, td_device *device, td_error *error) {
  td_quota *quota = self->quota;
  if (quota->store->room.eviction.count == 0 ||
      self->size > td_min(quota->limit, device->ops->capacity(device).limit))
    return refuse(self, error);
  if (!self->terms.may_block) return TD_WOULD_BLOCK;
  TD_TRY(td_store_check_terms(quota->store, self->name, self->terms, &(td_device *){NULL}, error));
  td_need need = {&quota->hand, is_covered, charge_to_gain, self, UINT64_MAX};
  for (unsigned polls = 0; td_evict_for(quota->store, &need, try_hold, self) > 0;) {
    if (!td_hand_wait(&quota->hand, &polls)) return refuse(self, error);
  }
  return TD_OK;
}

td_code td_quota_hold_bundle(td_quota_hold *hold, const char *name, const td_bundle *bundle,
                             td_device *device, td_terms terms, td_error *error) {
  struct demand demand = {terms.quota, hold, name, terms, .size = td_charge_of(bundle, device)};
  return try_hold(&demand) == 0 ? TD_OK : evict_and_hold(&demand, device, error);
}

td_code td_quota_hold_unnamed(td_quota_hold *hold, td_quota *quota, uint64_t size,
                              td_error *error) {
  struct demand demand = {quota, hold, .size = size};
  return try_hold(&demand) == 0 ? TD_OK : refuse(&demand, error);
}

void td_quota_hold_end(td_quota_hold *hold) {
  td_quota *quota = hold->quota;
  if (!quota) return;
  pthread_mutex_lock(&quota->store->lock);
  hold->account->held -= hold->size;
  pthread_mutex_unlock(&quota->store->lock);
  *hold = (td_quota_hold){0};
  td_quota_release(quota);
}

TD_NOINLINE td_code td_quota_commit(td_bundle *bundle, td_device *device, td_terms terms,
                                    td_commit *out_commit, td_error *error) {
  td_store *store = terms.quota->store;
  td_quota_hold own = {0};
  td_quota_hold *hold = terms.hold ? terms.hold : &own;
  TD_TRY(td_quota_hold_bundle(hold, td_bundle_name(bundle), bundle, device, terms, error));
  terms.quota = NULL;
  td_code code = td_store_commit(store, bundle, device, terms, out_commit, error);
  if (hold == &own || code == TD_OK) td_quota_hold_end(hold);
  return code;
}
