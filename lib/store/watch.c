#include <string.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "base/text.h"
#include "store/claim.h"

enum { CHANGES_PER_READ = 2048 }; // The limit bounds the time under the store's lock.

struct td_watcher {
  td_change mark; // Stands in the feed before the first unread change, if there is one.
  RB_ENTRY(td_watcher) node;
  td_store *store;
  td_waker waker;
  uint64_t position;       // The watcher skips the changes up to this position.
  uint64_t newer_than;     // It skips the versions up to this one too, wherever they are.
  uint64_t removals_after; // The same for removals; UINT64_MAX skips all of them.
  bool is_prefix;
  bool is_follower;
  bool must_reset;
  bool is_listing;
  bool has_news;
  bool is_armed;
  char name[];
};

static td_allocator *allocator_of(const td_store *store) {
  return td_pool_overdraft_allocator(store->devices.context.options.pool);
}

static void put_mark(td_watcher *self, td_change *next) {
  td_feed_unlink(&self->store->feed, &self->mark);
  if (!next) return;
  TAILQ_INSERT_BEFORE(next, &self->mark, link);
  self->mark.is_in_feed = true;
}

static void put_mark_at_start(td_watcher *self) {
  put_mark(self, NULL);
  TAILQ_INSERT_HEAD(&self->store->feed.changes, &self->mark, link);
  self->mark.is_in_feed = true;
}

// Finding a name's watchers

static int compare(const td_watcher *a, const td_watcher *b) {
  int order = strcmp(a->name, b->name);
  return order ? order : ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_watcher_tree, td_watcher, node, compare, __attribute__((unused)) static)

static struct td_watcher_tree *tree_of(const td_watcher *watcher) {
  td_feed *feed = &watcher->store->feed;
  return watcher->is_prefix ? &feed->prefix_watchers : &feed->name_watchers;
}

// Gives the last watcher whose name does not sort after the first `length` bytes of `name`.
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

static bool is_removal(const td_change *change) {
  return change->kind == TD_REMOVAL || change->kind == TD_EXPIRY;
}

static bool wants(const td_watcher *self, const td_change *change) {
  uint64_t position = td_change_position(change);
  if (position == TD_EARLIER_LIFE && is_removal(change))
    return self->is_follower && self->is_listing;
  if (is_removal(change) && ((const td_note *)change)->is_passed_on && !self->is_follower)
    return false;
  return position > self->position && td_change_version(change) > self->newer_than &&
         (!is_removal(change) || self->is_follower || position > self->removals_after);
}

// A watcher that had read everything skips straight to the change, past those of other names.
static void tell(td_watcher *self, td_change *change) {
  if (change && !self->mark.is_in_feed && wants(self, change)) {
    put_mark(self, change);
    self->position = td_change_position(change) - 1;
  }
  if (change && change->kind == TD_PENDING_COMMIT) return;
  self->has_news = true;
  if (self->is_armed) self->waker.wake(self->waker.context);
  self->is_armed = false;
}

static void tell_name_watchers(td_feed *feed, const char *name, td_change *change) {
  for (td_watcher *at = last_up_to(&feed->name_watchers, name, strlen(name));
       at && strcmp(at->name, name) == 0; at = RB_PREV(td_watcher_tree, , at))
    tell(at, change);
}

// Going back from a name, its prefixes come longest first. Any other watcher on the way shows how
// long the next can be, so all that lie between are passed over.
void td_feed_announce(td_feed *feed, const char *name, td_change *change) {
  tell_name_watchers(feed, name, change);
  for (td_watcher *at = last_up_to(&feed->prefix_watchers, name, strlen(name)); at;) {
    size_t length = td_common_length(at->name, name);
    bool is_match = at->name[length] == '\0';
    if (is_match) tell(at, change);
    at = is_match ? RB_PREV(td_watcher_tree, , at)
                  : last_up_to(&feed->prefix_watchers, name, length);
  }
}

void td_store_wake(td_store *store, const char *name) {
  pthread_mutex_lock(&store->lock);
  tell_name_watchers(&store->feed, name, NULL);
  pthread_mutex_unlock(&store->lock);
}

void td_store_wake_followers(td_store *store) {
  pthread_mutex_lock(&store->lock);
  td_watcher *watcher;
  RB_FOREACH(watcher, td_watcher_tree, &store->feed.prefix_watchers) {
    if (watcher->is_follower) tell(watcher, NULL);
  }
  pthread_mutex_unlock(&store->lock);
}

// A watcher's life

static td_code allocate(td_store *store, const char *name, td_waker waker, td_watcher **out_watcher,
                        td_error *error) {
  size_t length = strlen(name);
  if (length > TD_MAX_NAME_SIZE)
    return td_fail(error, TD_INVALID_ARGUMENT, "no name is as long as %s", td_quote(name).text);
  td_watcher *self = *out_watcher =
      td_allocate(allocator_of(store), sizeof *self + length + 1, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_watcher){.mark.kind = TD_WATCHER_MARK,
                       .store = store,
                       .waker = waker,
                       .position = UINT64_MAX,
                       .removals_after = UINT64_MAX,
                       .has_news = true};
  memcpy(self->name, name, length + 1);
  return TD_OK;
}

// A position that has not been given out yet is from an earlier life, when the clock was further
// on. But a store that has a guard follows another, whose versions may be yet to come.
static bool must_reset(const td_store *store, const td_watch_plan *watch) {
  if (watch->life || watch->is_follower) return watch->life != store->feed.life;
  return watch->newer_than > store->versions.last && !store->guard;
}

td_code td_watcher_create(td_store *store, const td_watch_plan *watch, td_waker waker,
                          td_watcher **out_watcher, td_error *error) {
  TD_TRY(allocate(store, watch->name, waker, out_watcher, error));
  td_watcher *self = *out_watcher;
  self->is_prefix = watch->is_prefix;
  self->is_follower = watch->is_follower;
  self->position = watch->newer_than;
  self->newer_than = watch->life ? 0 : watch->newer_than;
  pthread_mutex_lock(&store->lock);
  if (watch->wants_removals)
    self->removals_after = self->position ? self->position : store->versions.last;
  self->must_reset = must_reset(store, watch);
  store->feed.is_followed |= watch->is_follower;
  RB_INSERT(td_watcher_tree, tree_of(self), self);
  put_mark_at_start(self);
  pthread_mutex_unlock(&store->lock);
  return TD_OK;
}

td_code td_watcher_create_for_waking(td_store *store, const char *name, td_waker waker,
                                     td_watcher **out_watcher, td_error *error) {
  TD_TRY(allocate(store, name, waker, out_watcher, error));
  pthread_mutex_lock(&store->lock);
  RB_INSERT(td_watcher_tree, tree_of(*out_watcher), *out_watcher);
  pthread_mutex_unlock(&store->lock);
  return TD_OK;
}

const char *td_watcher_name(const td_watcher *watcher) {
  return watcher->name;
}

bool td_watcher_is_prefix(const td_watcher *watcher) {
  return watcher->is_prefix;
}

void td_watcher_destroy(td_watcher *watcher) {
  if (!watcher) return;
  td_store *store = watcher->store;
  pthread_mutex_lock(&store->lock);
  put_mark(watcher, NULL);
  RB_REMOVE(td_watcher_tree, tree_of(watcher), watcher);
  pthread_mutex_unlock(&store->lock);
  td_deallocate(allocator_of(store), watcher, sizeof *watcher + strlen(watcher->name) + 1);
}

// Only the watcher's reader uses `must_reset`, so no lock is needed.
void td_watcher_reset(td_watcher *watcher) {
  watcher->must_reset = true;
}

bool td_watcher_arm(td_watcher *watcher) {
  pthread_mutex_lock(&watcher->store->lock);
  bool is_armed = watcher->is_armed = !watcher->has_news;
  watcher->has_news = false;
  pthread_mutex_unlock(&watcher->store->lock);
  return is_armed;
}

// Reading

static bool has_missed_removals(const td_watcher *self) {
  return self->mark.is_in_feed &&
         td_max(self->position, self->removals_after) < self->store->feed.floor;
}

static void reset(td_watcher *self) {
  self->must_reset = false;
  self->is_listing = true;
  self->position = self->newer_than = 0;
  if (self->removals_after != UINT64_MAX) self->removals_after = self->store->versions.last;
  put_mark_at_start(self);
}

static bool covers(const td_watcher *self, td_prefixes wanted, const char *name) {
  return self->is_prefix ? td_starts_with(name, self->name) && td_prefixes_cover(wanted, name)
                         : strcmp(name, self->name) == 0;
}

static td_code add_event(const td_change *change, td_arena *arena, td_events *events,
                         td_error *error) {
  td_event event = {.version = td_change_version(change),
                    .position = td_change_position(change),
                    .is_expiry = change->kind == TD_EXPIRY};
  if (is_removal(change)) {
    const char *name = td_change_name(change);
    event.name = td_arena_copy(arena, name, strlen(name), error);
    if (!event.name) return TD_RESOURCE_EXHAUSTED;
  } else {
    td_bundle *bundle = ((const td_entry *)change)->current;
    if (td_bundle_has_expired(bundle)) return TD_OK;
    event.bundle = td_bundle_retain(bundle);
  }
  events->items[events->count++] = event;
  return TD_OK;
}

// Stops at a pending commit that the watcher wants, since later versions must not overtake it.
static td_code read_feed(td_watcher *self, td_prefixes wanted, td_arena *arena, td_events *events,
                         td_error *error) {
  td_change *next = TAILQ_NEXT(&self->mark, link);
  td_code code = TD_OK;
  for (size_t looked = 0; next; next = TAILQ_NEXT(next, link), looked++) {
    events->has_more = looked == CHANGES_PER_READ || events->count == TD_MAX_EVENTS;
    if (events->has_more) break;
    if (next->kind == TD_WATCHER_MARK) continue;
    if (wants(self, next) && covers(self, wanted, td_change_name(next))) {
      if (next->kind == TD_PENDING_COMMIT || (code = add_event(next, arena, events, error))) break;
    }
    self->position = td_max(self->position, td_change_position(next));
  }
  put_mark(self, next);
  events->has_more |= code != TD_OK;
  return events->count > 0 ? TD_OK : code;
}

// A watcher of one name needs the feed only to find that name's removal.
static td_code read_name(td_watcher *self, td_prefixes wanted, td_arena *arena, td_events *events,
                         td_error *error) {
  td_entry *entry = td_index_find(&self->store->index, self->name);
  if (!entry && self->removals_after != UINT64_MAX)
    return read_feed(self, wanted, arena, events, error);
  put_mark(self, NULL);
  if (!entry || !wants(self, &entry->change)) return TD_OK;
  self->position = td_bundle_position(entry->current);
  return add_event(&entry->change, arena, events, error);
}

// A watcher of one name does not stop at a pending commit, but that holds the name's claim.
static uint64_t position_of(const td_watcher *self) {
  bool has_read_all =
      !self->mark.is_in_feed && (self->is_prefix || !td_is_claimed(self->store, self->name));
  return has_read_all ? td_max(self->position, self->store->versions.last) : self->position;
}

td_code td_watcher_read_among(td_watcher *watcher, td_prefixes wanted, td_arena *arena,
                              td_events *out_events, td_error *error) {
  td_store *store = watcher->store;
  pthread_mutex_lock(&store->lock);
  memset(out_events, 0, offsetof(td_events, items));
  out_events->life = store->feed.life;
  out_events->is_reset = watcher->must_reset || has_missed_removals(watcher);
  if (out_events->is_reset) reset(watcher);
  td_code code =
      !watcher->mark.is_in_feed
          ? TD_OK
          : (watcher->is_prefix ? read_feed : read_name)(watcher, wanted, arena, out_events, error);
  watcher->must_reset = code && out_events->is_reset;
  watcher->has_news = out_events->has_more;
  out_events->position = position_of(watcher);
  out_events->is_drained = !watcher->mark.is_in_feed;
  out_events->ends_listing = watcher->is_listing && out_events->is_drained;
  out_events->is_listing = watcher->is_listing &= !out_events->ends_listing;
  pthread_mutex_unlock(&store->lock);
  return code;
}

td_code td_watcher_read(td_watcher *watcher, td_arena *arena, td_events *out_events,
                        td_error *error) {
  td_prefixes every_name = {(const char *[]){""}, 1};
  return td_watcher_read_among(watcher, every_name, arena, out_events, error);
}
