#include "store/index.h"

#include <string.h>

#include "base/assert.h"
#include "base/hash.h"
#include "base/hints.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/random.h"

enum { MIN_BUCKETS = 64, MOVED_PER_CHANGE = 16 };

static const char *name_of(const td_entry *entry) {
  return td_bundle_name(entry->current);
}

static int compare(const td_entry *a, const td_entry *b) {
  return strcmp(name_of(a), name_of(b));
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_entry_tree, td_entry, node, compare, __attribute__((unused)) static)

static td_entry **bucket_of(const td_index *index, const char *name) {
  uint64_t hash = td_hash(name, strlen(name), index->seed);
  const td_buckets *old = &index->old_buckets;
  if (old->count > 0 && (hash & (old->count - 1)) >= index->moved)
    return &old->heads[hash & (old->count - 1)];
  return &index->buckets.heads[hash & (index->buckets.count - 1)];
}

// Returns the link that points to the name's entry, or NULL.
static td_entry **find_link(const td_index *index, const char *name) {
  if (index->count == 0) return NULL;
  for (td_entry **link = bucket_of(index, name); *link; link = &(*link)->next) {
    if (strcmp(name_of(*link), name) == 0) return link;
  }
  return NULL;
}

static void link_entry(td_index *index, td_entry *linked) {
  td_entry **bucket = bucket_of(index, name_of(linked));
  linked->next = *bucket;
  *bucket = linked;
}

static void free_buckets(td_index *index, td_buckets *buckets) {
  size_t size = buckets->count * sizeof(td_entry *);
  // No table of this size will be wanted soon, so a large one is not kept warm.
  if (size >= TD_HUGE_PAGE_SIZE)
    td_pool_discard(index->allocator, buckets->heads, size);
  else
    td_deallocate(index->allocator, buckets->heads, size);
  *buckets = (td_buckets){0};
}

static void move_buckets(td_index *index, size_t count) {
  td_buckets *old = &index->old_buckets;
  for (; count > 0 && index->moved < old->count; count--) {
    for (td_entry *entry = old->heads[index->moved++], *next; entry; entry = next) {
      next = entry->next;
      link_entry(index, entry);
    }
  }
  if (index->moved == old->count) free_buckets(index, old);
}

static td_code resize(td_index *index, size_t count, td_error *error) {
  td_entry **heads = td_allocate_zeroed(index->allocator, count * sizeof(td_entry *), error);
  if (!heads) return TD_RESOURCE_EXHAUSTED;
  move_buckets(index, SIZE_MAX);
  index->old_buckets = index->buckets;
  index->buckets = (td_buckets){heads, count};
  index->moved = 0;
  return TD_OK;
}

void td_index_init(td_index *index, td_allocator *allocator) {
  // The seed keeps peers from choosing names that collide.
  *index = (td_index){.allocator = allocator, .seed = td_random()};
}

void td_index_fini(td_index *index) {
  move_buckets(index, SIZE_MAX);
  for (size_t i = 0; i < index->buckets.count; i++) {
    for (td_entry *entry = index->buckets.heads[i], *next; entry; entry = next) {
      next = entry->next;
      for (td_bundle *older; (older = td_entry_at(entry, 1)); td_bundle_release(older))
        td_entry_drop(entry, older);
      td_bundle_release(entry->current);
      td_deallocate(index->allocator, entry, sizeof *entry);
    }
  }
  free_buckets(index, &index->buckets);
}

td_entry *td_index_find(const td_index *index, const char *name) {
  td_entry **link = find_link(index, name);
  return link ? *link : NULL;
}

TD_NOINLINE td_entry *td_index_add(td_index *index, td_bundle *bundle, td_error *error) {
  TD_ASSERT(!find_link(index, td_bundle_name(bundle)));
  size_t size = index->buckets.count;
  if (size == 0 && resize(index, MIN_BUCKETS, error)) return NULL;
  // If there is no memory for a larger table, the chains grow until the next attempt.
  if (size > 0 && index->count >= size && index->count % (size / MIN_BUCKETS) == 0)
    resize(index, 2 * size, NULL);
  td_entry *added = td_allocate(index->allocator, sizeof *added, error);
  if (!added) return NULL;
  *added = (td_entry){.change.kind = TD_COMMIT, .current = bundle};
  link_entry(index, added);
  RB_INSERT(td_entry_tree, &index->tree, added);
  index->count++;
  move_buckets(index, MOVED_PER_CHANGE);
  return added;
}

void td_index_remove(td_index *index, td_entry *entry) {
  TD_ASSERT(!entry->history);
  td_entry **link = find_link(index, name_of(entry));
  if (link) *link = entry->next;
  RB_REMOVE(td_entry_tree, &index->tree, entry);
  td_deallocate(index->allocator, entry, sizeof *entry);
  index->count--;
  move_buckets(index, MOVED_PER_CHANGE);
  // If there is no memory for a smaller table, the large one serves as well.
  if (index->buckets.count > MIN_BUCKETS && index->count < index->buckets.count / 8)
    resize(index, index->buckets.count / 2, NULL);
}

td_entry *td_index_move(td_index *index, td_entry *entry) {
  td_entry **link = find_link(index, name_of(entry));
  td_entry *parent = RB_PARENT(entry, node);
  td_entry **branch = !parent                          ? &RB_ROOT(&index->tree)
                      : RB_LEFT(parent, node) == entry ? &RB_LEFT(parent, node)
                                                       : &RB_RIGHT(parent, node);
  td_entry *moved = *branch = td_pool_move(index->allocator, entry, sizeof *entry);
  if (link) *link = moved;
  if (RB_LEFT(moved, node)) RB_PARENT(RB_LEFT(moved, node), node) = moved;
  if (RB_RIGHT(moved, node)) RB_PARENT(RB_RIGHT(moved, node), node) = moved;
  return moved;
}

td_entry *td_index_seek(td_index *index, const char *least, const char *after) {
  td_entry *first = NULL;
  for (td_entry *at = RB_ROOT(&index->tree); at;) {
    bool is_late_enough = strcmp(name_of(at), after) > 0 && strcmp(name_of(at), least) >= 0;
    if (is_late_enough) first = at;
    at = is_late_enough ? RB_LEFT(at, node) : RB_RIGHT(at, node);
  }
  return first;
}

td_entry *td_index_next(td_entry *entry) {
  return RB_NEXT(td_entry_tree, , entry);
}
