#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/pool.h"
#include "base/text.h"
#include "store/internal.h"

enum { PAGE_SIZE = 256 };

struct td_watcher {
  RB_ENTRY(td_watcher) node;
  td_store *store;
  td_waker waker;
  bool is_prefix;
  uint64_t newer_than;
  bool is_armed;
  bool has_missed;
  td_bundle_index unseen;
  char name[TD_MAX_NAME_SIZE + 1];
  // Taking goes round the names, so that a busy one cannot starve the rest.
  char last_taken[TD_MAX_NAME_SIZE + 1];
};

static int compare(const td_watcher *a, const td_watcher *b) {
  int order = strcmp(a->name, b->name);
  return order ? order : ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_watcher_tree, td_watcher, node, compare, __attribute__((unused)) static)

static struct td_watcher_tree *tree_of(const td_watcher *watcher) {
  td_watchers *watchers = &watcher->store->watchers;
  return watcher->is_prefix ? &watchers->of_prefixes : &watchers->of_names;
}

// The last whose name does not sort after the first `length` bytes of `name`.
static td_watcher *last_up_to(struct td_watcher_tree *tree, const char *name, size_t length) {
  td_watcher *last = NULL;
  for (td_watcher *at = RB_ROOT(tree); at;) {
    int order = strncmp(at->name, name, length);
    bool is_early_enough = order < 0 || (order == 0 && at->name[length] == '\0');
    if (is_early_enough) last = at;
    at = is_early_enough ? RB_RIGHT(at, node) : RB_LEFT(at, node);
  }
  return last;
}

static size_t common_length(const char *a, const char *b) {
  size_t length = 0;
  while (a[length] && a[length] == b[length])
    length++;
  return length;
}

static void tell(td_watcher *watcher, td_bundle *bundle, bool is_removed) {
  td_bundle *displaced = NULL;
  if (is_removed) {
    displaced = td_bundle_index_remove(&watcher->unseen, td_bundle_name(bundle));
  } else if (bundle->version > watcher->newer_than) {
    if (td_bundle_index_put(&watcher->unseen, bundle, &displaced, NULL) == TD_OK)
      td_bundle_retain(bundle);
    else
      watcher->has_missed = true;
    if (watcher->is_armed) watcher->waker.wake(watcher->waker.context);
    watcher->is_armed = false;
  }
  td_bundle_release(displaced);
}

// Going back from a name, its prefixes come longest first. Any other watcher on the way shows how
// long the next can be, so all that lie between are passed over.
void td_watchers_announce(td_watchers *watchers, td_bundle *bundle, bool is_removed) {
  if (RB_EMPTY(&watchers->of_names) && RB_EMPTY(&watchers->of_prefixes)) return;
  const char *name = td_bundle_name(bundle);
  for (td_watcher *at = last_up_to(&watchers->of_names, name, strlen(name));
       at && strcmp(at->name, name) == 0; at = RB_PREV(td_watcher_tree, , at))
    tell(at, bundle, is_removed);
  for (td_watcher *at = last_up_to(&watchers->of_prefixes, name, strlen(name)); at;) {
    size_t length = common_length(at->name, name);
    bool is_match = at->name[length] == '\0';
    if (is_match) tell(at, bundle, is_removed);
    at = is_match ? RB_PREV(td_watcher_tree, , at)
                  : last_up_to(&watchers->of_prefixes, name, length);
  }
}

// A page at a time, so that others get the lock in between.
static void add_current_versions(td_watcher *watcher) {
  td_store *store = watcher->store;
  char after[TD_MAX_NAME_SIZE + 1] = "";
  for (size_t count = PAGE_SIZE; count == PAGE_SIZE;) {
    td_bundle *page[PAGE_SIZE];
    pthread_mutex_lock(&store->lock);
    count = td_bundle_index_list(&store->index, watcher->name, after, page,
                                 watcher->is_prefix ? PAGE_SIZE : 1);
    for (size_t i = 0; i < count; i++) {
      snprintf(after, sizeof after, "%s", td_bundle_name(page[i]));
      if (watcher->is_prefix || strcmp(after, watcher->name) == 0) tell(watcher, page[i], false);
      td_bundle_release(page[i]);
    }
    pthread_mutex_unlock(&store->lock);
  }
}

td_code td_watcher_create(td_store *store, const char *name, bool is_prefix, uint64_t newer_than,
                          td_waker waker, td_watcher **out_watcher, td_error *error) {
  if (strlen(name) > TD_MAX_NAME_SIZE)
    return td_fail(error, TD_INVALID_ARGUMENT, "no name is as long as %s", td_quote(name).text);
  // A prefix may match millions of names, which must not eat up the overdraft.
  td_pool *pool = store->devices.context.options.pool;
  td_allocator *allocator = is_prefix ? td_pool_allocator(pool) : td_pool_overdraft_allocator(pool);
  td_watcher *watcher = td_allocate(allocator, sizeof *watcher, error);
  if (!watcher) return TD_RESOURCE_EXHAUSTED;
  *watcher = (td_watcher){
      .store = store, .waker = waker, .is_prefix = is_prefix, .newer_than = newer_than};
  memcpy(watcher->name, name, strlen(name));
  td_bundle_index_init(&watcher->unseen, allocator);

  pthread_mutex_lock(&store->lock);
  RB_INSERT(td_watcher_tree, tree_of(watcher), watcher);
  pthread_mutex_unlock(&store->lock);
  add_current_versions(watcher);
  *out_watcher = watcher;
  return TD_OK;
}

void td_watcher_destroy(td_watcher *watcher) {
  if (!watcher) return;
  td_store *store = watcher->store;
  pthread_mutex_lock(&store->lock);
  RB_REMOVE(td_watcher_tree, tree_of(watcher), watcher);
  pthread_mutex_unlock(&store->lock);
  td_bundle_index_fini(&watcher->unseen);
  td_deallocate(watcher->unseen.allocator, watcher, sizeof *watcher);
}

static int compare_versions(const void *a, const void *b) {
  return (*(td_bundle *const *)a)->version < (*(td_bundle *const *)b)->version ? -1 : 1;
}

static size_t take_page(td_watcher *watcher, td_bundle **out_bundles, size_t capacity) {
  size_t count =
      td_bundle_index_list(&watcher->unseen, "", watcher->last_taken, out_bundles, capacity);
  for (size_t i = 0; i < count; i++)
    td_bundle_release(td_bundle_index_remove(&watcher->unseen, td_bundle_name(out_bundles[i])));
  snprintf(watcher->last_taken, sizeof watcher->last_taken, "%s",
           count == capacity ? td_bundle_name(out_bundles[count - 1]) : "");
  return count;
}

td_code td_watcher_take(td_watcher *watcher, td_bundle **out_bundles, size_t capacity,
                        size_t *out_count, td_error *error) {
  pthread_mutex_lock(&watcher->store->lock);
  bool has_missed = watcher->has_missed;
  *out_count = has_missed ? 0 : take_page(watcher, out_bundles, capacity);
  if (!has_missed && *out_count == 0) *out_count = take_page(watcher, out_bundles, capacity);
  pthread_mutex_unlock(&watcher->store->lock);
  qsort(out_bundles, *out_count, sizeof(td_bundle *), compare_versions);
  if (!has_missed) return TD_OK;
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "the watch missed a version, for lack of memory");
}

bool td_watcher_arm(td_watcher *watcher) {
  pthread_mutex_lock(&watcher->store->lock);
  td_bundle *unseen = NULL; // A version that has expired does not count.
  td_bundle_index_list(&watcher->unseen, "", "", &unseen, 1);
  bool is_armed = watcher->is_armed = !unseen && !watcher->has_missed;
  td_bundle_release(unseen);
  pthread_mutex_unlock(&watcher->store->lock);
  return is_armed;
}
