#include "store/prefixes.h"

#include <sched.h>

#include "base/numbers.h"
#include "base/text.h"
#include "store/internal.h"

enum { NAMES_PER_LOCK = 128, VERSIONS_PER_LOCK = 256 };

// Of two groups of one size, the earlier name stays ahead.
void td_ranking_finish(td_ranking *ranking) {
  const td_name_group *group = &ranking->last;
  td_name_group **largest = ranking->largest;
  if (group->bundle_count == 0) return;
  if (ranking->count < ranking->capacity)
    ranking->count++;
  else if (group->size <= largest[ranking->count - 1]->size)
    return;
  size_t place = ranking->count - 1;
  td_name_group *spare = largest[place];
  for (; place > 0 && largest[place - 1]->size < group->size; place--)
    largest[place] = largest[place - 1];
  largest[place] =
      memcpy(spare, group, offsetof(td_name_group, prefix) + strlen(group->prefix) + 1);
}

// Names come in order, so those of one group come together.
static void add_name(td_ranking *self, const char *name, uint64_t size) {
  const char *end = strchrnul(name + self->common_size, '/');
  size_t length = (size_t)(end - name) + (*end == '/');
  td_name_group *group = &self->last;
  if (strncmp(group->prefix, name, length) != 0 || group->prefix[length]) {
    td_ranking_finish(self);
    group->bundle_count = group->size = 0;
    *(char *)mempcpy(group->prefix, name, length) = '\0';
  }
  group->bundle_count++;
  group->size += size;
  self->bundle_count++;
  self->size += size;
}

// Returns how many versions the entry has.
static size_t add_entry(td_ranking *self, const td_entry *entry) {
  size_t count = 1 + td_entry_older_count(entry);
  uint64_t size = 0;
  for (size_t age = 0; age < count; age++)
    size += td_entry_at(entry, age)->size;
  if (!td_bundle_has_expired(entry->current)) add_name(self, td_bundle_name(entry->current), size);
  return count;
}

// Most of a walk's time goes in waiting for memory, so the bundles of several names are asked for
// before the first is read. Returns how many entries there are from `at` on.
static size_t look_ahead(td_entry *at, td_entry *out_entries[NAMES_PER_LOCK]) {
  size_t count = 0;
  for (; at && count < NAMES_PER_LOCK; at = td_index_next(at)) {
    __builtin_prefetch(at->current);
    __builtin_prefetch(at->current->slots + 1); // The name follows the slots, most often one.
    out_entries[count++] = at;
  }
  return count;
}

// Adds the next few names from `least` on, and moves that past them. Returns whether any are left.
static bool add_some(td_ranking *self, td_store *store, const char *prefix, char *least) {
  td_entry *entries[NAMES_PER_LOCK];
  pthread_mutex_lock(&store->lock);
  size_t count = look_ahead(td_index_seek(&store->index, least, ""), entries);
  bool has_more = false;
  for (size_t i = 0, versions = 0; i < count && !has_more; i++) {
    const char *name = td_bundle_name(entries[i]->current);
    if (!td_starts_with(name, prefix)) break;
    has_more = i + 1 == NAMES_PER_LOCK || versions >= VERSIONS_PER_LOCK;
    if (has_more)
      stpcpy(least, name);
    else
      versions += add_entry(self, entries[i]);
  }
  pthread_mutex_unlock(&store->lock);
  return has_more;
}

// A mutex is not fair, so without the yield a send could wait for the whole walk.
void td_ranking_add(td_ranking *ranking, td_store *store, const char *prefix) {
  char least[TD_MAX_NAME_SIZE + 1];
  if (strlen(prefix) >= sizeof least) return;
  stpcpy(least, prefix);
  while (add_some(ranking, store, prefix, least))
    sched_yield();
}
