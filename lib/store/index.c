#include "store/index.h"

#include <string.h>
#include <sys/random.h>

#include "base/allocator.h"
#include "base/clock.h"
#include "base/hash.h"
#include "tensor/bundle.h"

enum { MIN_BUCKETS = 64, MOVED_PER_CHANGE = 16 };

struct td_bundle_entry {
  td_bundle *bundle;
  struct td_bundle_entry *next; // In its bucket.
  RB_ENTRY(td_bundle_entry) node;
};

static const char *name_of(const struct td_bundle_entry *entry) {
  return td_bundle_name(entry->bundle);
}

static int compare(const struct td_bundle_entry *a, const struct td_bundle_entry *b) {
  return strcmp(name_of(a), name_of(b));
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_bundle_entry_tree, td_bundle_entry, node, compare,
                     __attribute__((unused)) static)

static struct td_bundle_entry **bucket_of(const td_bundle_index *index, const char *name) {
  uint64_t hash = td_hash(name, strlen(name), index->seed);
  const td_buckets *old = &index->old_buckets;
  if (old->count > 0 && (hash & (old->count - 1)) >= index->moved)
    return &old->heads[hash & (old->count - 1)];
  return &index->buckets.heads[hash & (index->buckets.count - 1)];
}

// Returns the link that points to the name's entry, or NULL.
static struct td_bundle_entry **find_link(const td_bundle_index *index, const char *name) {
  if (index->count == 0) return NULL;
  for (struct td_bundle_entry **link = bucket_of(index, name); *link; link = &(*link)->next) {
    if (strcmp(name_of(*link), name) == 0) return link;
  }
  return NULL;
}

static void link_entry(td_bundle_index *index, struct td_bundle_entry *linked) {
  struct td_bundle_entry **bucket = bucket_of(index, name_of(linked));
  linked->next = *bucket;
  *bucket = linked;
}

static void free_buckets(td_bundle_index *index, td_buckets *buckets) {
  td_deallocate(index->allocator, buckets->heads,
                buckets->count * sizeof(struct td_bundle_entry *));
  *buckets = (td_buckets){0};
}

static void move_buckets(td_bundle_index *index, size_t count) {
  td_buckets *old = &index->old_buckets;
  for (; count > 0 && index->moved < old->count; count--) {
    for (struct td_bundle_entry *entry = old->heads[index->moved++], *next; entry; entry = next) {
      next = entry->next;
      link_entry(index, entry);
    }
  }
  if (index->moved == old->count) free_buckets(index, old);
}

static td_code resize(td_bundle_index *index, size_t count, td_error *error) {
  struct td_bundle_entry **heads =
      td_allocate_zeroed(index->allocator, count * sizeof(struct td_bundle_entry *), error);
  if (!heads) return TD_RESOURCE_EXHAUSTED;
  move_buckets(index, SIZE_MAX);
  index->old_buckets = index->buckets;
  index->buckets = (td_buckets){heads, count};
  index->moved = 0;
  return TD_OK;
}

void td_bundle_index_init(td_bundle_index *index, td_allocator *allocator) {
  *index = (td_bundle_index){.allocator = allocator};
  // The seed keeps peers from choosing names that collide.
  if (getrandom(&index->seed, sizeof index->seed, GRND_NONBLOCK) < 0) index->seed = td_wall_now();
}

void td_bundle_index_fini(td_bundle_index *index) {
  move_buckets(index, SIZE_MAX);
  for (size_t i = 0; i < index->buckets.count; i++) {
    for (struct td_bundle_entry *entry = index->buckets.heads[i], *next; entry; entry = next) {
      next = entry->next;
      td_bundle_release(entry->bundle);
      td_deallocate(index->allocator, entry, sizeof *entry);
    }
  }
  free_buckets(index, &index->buckets);
}

td_bundle *td_bundle_index_find(const td_bundle_index *index, const char *name) {
  struct td_bundle_entry **link = find_link(index, name);
  return link ? (*link)->bundle : NULL;
}

td_code td_bundle_index_put(td_bundle_index *index, td_bundle *bundle, td_bundle **out_replaced,
                            td_error *error) {
  struct td_bundle_entry **link = find_link(index, td_bundle_name(bundle));
  *out_replaced = link ? (*link)->bundle : NULL;
  if (link) {
    (*link)->bundle = bundle;
    return TD_OK;
  }
  if (index->count >= index->buckets.count &&
      resize(index, index->buckets.count ? 2 * index->buckets.count : MIN_BUCKETS, error))
    return TD_RESOURCE_EXHAUSTED;
  struct td_bundle_entry *added = td_allocate(index->allocator, sizeof *added, error);
  if (!added) return TD_RESOURCE_EXHAUSTED;
  added->bundle = bundle;
  link_entry(index, added);
  RB_INSERT(td_bundle_entry_tree, &index->tree, added);
  index->count++;
  move_buckets(index, MOVED_PER_CHANGE);
  return TD_OK;
}

td_bundle *td_bundle_index_remove(td_bundle_index *index, const char *name) {
  struct td_bundle_entry **link = find_link(index, name);
  if (!link) return NULL;
  struct td_bundle_entry *removed = *link;
  td_bundle *bundle = removed->bundle;
  *link = removed->next;
  RB_REMOVE(td_bundle_entry_tree, &index->tree, removed);
  td_deallocate(index->allocator, removed, sizeof *removed);
  index->count--;
  move_buckets(index, MOVED_PER_CHANGE);
  // If there is no memory for a smaller table, the large one serves as well.
  if (index->buckets.count > MIN_BUCKETS && index->count < index->buckets.count / 8)
    resize(index, index->buckets.count / 2, NULL);
  return bundle;
}

size_t td_bundle_index_list(td_bundle_index *index, const char *prefix, const char *after,
                            td_bundle **out_bundles, size_t capacity) {
  struct td_bundle_entry *first = NULL;
  for (struct td_bundle_entry *at = RB_ROOT(&index->tree); at;) {
    bool is_late_enough = strcmp(name_of(at), after) > 0 && strcmp(name_of(at), prefix) >= 0;
    if (is_late_enough) first = at;
    at = is_late_enough ? RB_LEFT(at, node) : RB_RIGHT(at, node);
  }
  size_t count = 0;
  size_t prefix_size = strlen(prefix);
  for (struct td_bundle_entry *at = first;
       at && count < capacity && strncmp(name_of(at), prefix, prefix_size) == 0;
       at = RB_NEXT(td_bundle_entry_tree, , at))
    if (!td_bundle_has_expired(at->bundle)) out_bundles[count++] = td_bundle_retain(at->bundle);
  return count;
}
