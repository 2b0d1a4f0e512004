#include "store/index.h"

#include <string.h>
#include <sys/random.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/allocator.h"
#include "base/clock.h"

enum { MIN_BUCKETS = 64 };

struct td_entry {
  td_bundle *bundle;
  struct td_entry *next; // In its bucket.
  RB_ENTRY(td_entry) node;
};

static const char *name_of(const struct td_entry *entry) {
  return td_bundle_name(entry->bundle);
}

static int compare(const struct td_entry *a, const struct td_entry *b) {
  return strcmp(name_of(a), name_of(b));
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_entry_tree, td_entry, node, compare, __attribute__((unused)) static)

static struct td_entry **bucket_of(const td_index *index, const char *name) {
  uint64_t hash = XXH3_64bits_withSeed(name, strlen(name), index->seed);
  return &index->buckets[hash & (index->bucket_count - 1)];
}

// Returns the link that points to the name's entry, or NULL.
static struct td_entry **find_link(const td_index *index, const char *name) {
  if (index->count == 0) return NULL;
  for (struct td_entry **link = bucket_of(index, name); *link; link = &(*link)->next) {
    if (strcmp(name_of(*link), name) == 0) return link;
  }
  return NULL;
}

static void link_entry(td_index *index, struct td_entry *linked) {
  struct td_entry **bucket = bucket_of(index, name_of(linked));
  linked->next = *bucket;
  *bucket = linked;
}

static td_code resize(td_index *index, size_t bucket_count, td_error *error) {
  struct td_entry **buckets =
      td_allocate_zeroed(index->allocator, bucket_count * sizeof(struct td_entry *), error);
  if (!buckets) return TD_RESOURCE_EXHAUSTED;
  td_deallocate(index->allocator, index->buckets, index->bucket_count * sizeof(struct td_entry *));
  index->buckets = buckets;
  index->bucket_count = bucket_count;
  for (struct td_entry *at = RB_MIN(td_entry_tree, &index->tree); at;
       at = RB_NEXT(td_entry_tree, , at))
    link_entry(index, at);
  return TD_OK;
}

void td_index_init(td_index *index, td_allocator *allocator) {
  *index = (td_index){.allocator = allocator};
  // The seed keeps peers from choosing names that collide.
  if (getrandom(&index->seed, sizeof index->seed, GRND_NONBLOCK) < 0) index->seed = td_wall_now();
}

void td_index_fini(td_index *index) {
  for (size_t i = 0; i < index->bucket_count; i++) {
    while (index->buckets[i]) {
      struct td_entry *first = index->buckets[i];
      index->buckets[i] = first->next;
      td_bundle_release(first->bundle);
      td_deallocate(index->allocator, first, sizeof *first);
    }
  }
  td_deallocate(index->allocator, index->buckets, index->bucket_count * sizeof(struct td_entry *));
}

td_bundle *td_index_find(const td_index *index, const char *name) {
  struct td_entry **link = find_link(index, name);
  return link ? (*link)->bundle : NULL;
}

td_code td_index_put(td_index *index, td_bundle *bundle, td_bundle **out_replaced,
                     td_error *error) {
  struct td_entry **link = find_link(index, td_bundle_name(bundle));
  *out_replaced = link ? (*link)->bundle : NULL;
  if (link) {
    (*link)->bundle = bundle;
    return TD_OK;
  }
  if (index->count == index->bucket_count &&
      resize(index, index->count ? 2 * index->count : MIN_BUCKETS, error))
    return TD_RESOURCE_EXHAUSTED;
  struct td_entry *added = td_allocate(index->allocator, sizeof *added, error);
  if (!added) return TD_RESOURCE_EXHAUSTED;
  added->bundle = bundle;
  link_entry(index, added);
  RB_INSERT(td_entry_tree, &index->tree, added);
  index->count++;
  return TD_OK;
}

td_bundle *td_index_remove(td_index *index, const char *name) {
  struct td_entry **link = find_link(index, name);
  if (!link) return NULL;
  struct td_entry *removed = *link;
  td_bundle *bundle = removed->bundle;
  *link = removed->next;
  RB_REMOVE(td_entry_tree, &index->tree, removed);
  td_deallocate(index->allocator, removed, sizeof *removed);
  index->count--;
  // If there is no memory for a smaller table, the large one serves as well.
  if (index->bucket_count > MIN_BUCKETS && index->count < index->bucket_count / 8)
    resize(index, index->bucket_count / 2, NULL);
  return bundle;
}

size_t td_index_list(td_index *index, const char *prefix, const char *after,
                     td_bundle **out_bundles, size_t capacity) {
  struct td_entry *first = NULL;
  for (struct td_entry *at = RB_ROOT(&index->tree); at;) {
    bool is_late_enough = strcmp(name_of(at), after) > 0 && strcmp(name_of(at), prefix) >= 0;
    if (is_late_enough) first = at;
    at = is_late_enough ? RB_LEFT(at, node) : RB_RIGHT(at, node);
  }
  size_t count = 0;
  size_t prefix_size = strlen(prefix);
  for (struct td_entry *at = first;
       at && count < capacity && strncmp(name_of(at), prefix, prefix_size) == 0;
       at = RB_NEXT(td_entry_tree, , at))
    out_bundles[count++] = td_bundle_retain(at->bundle);
  return count;
}
