#include "store/feed.h"

#include <string.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "base/random.h"
#include "store/entry.h"

// Removals are on the heap, since a store that has been emptied should leave the pool empty.
enum { MOST_REMOVALS_SIZE = 1 << 20 };

struct td_removal {
  td_note note;
  STAILQ_ENTRY(td_removal) link;
  char name[];
};

static size_t removal_size(const char *name) {
  return sizeof(struct td_removal) + strlen(name) + 1;
}

static void forget_oldest_removal(td_feed *feed) {
  struct td_removal *oldest = STAILQ_FIRST(&feed->removals);
  STAILQ_REMOVE_HEAD(&feed->removals, link);
  td_feed_unlink(feed, &oldest->note.change);
  if (feed->floor < oldest->note.position) feed->floor = oldest->note.position;
  feed->removals_size -= removal_size(oldest->name);
  td_deallocate(NULL, oldest, removal_size(oldest->name));
}

void td_feed_init(td_feed *feed) {
  *feed = (td_feed){.life = td_random()};
  TAILQ_INIT(&feed->changes);
  STAILQ_INIT(&feed->removals);
}

void td_feed_fini(td_feed *feed) {
  TD_ASSERT(RB_EMPTY(&feed->name_watchers) && RB_EMPTY(&feed->prefix_watchers));
  while (!STAILQ_EMPTY(&feed->removals))
    forget_oldest_removal(feed);
}

const char *td_change_name(const td_change *change) {
  TD_ASSERT(change->kind != TD_WATCHER_MARK);
  if (change->kind == TD_COMMIT) return td_bundle_name(((const td_entry *)change)->current);
  return ((const td_note *)change)->name;
}

uint64_t td_change_version(const td_change *change) {
  TD_ASSERT(change->kind != TD_WATCHER_MARK);
  if (change->kind == TD_COMMIT) return ((const td_entry *)change)->current->version;
  return ((const td_note *)change)->version;
}

uint64_t td_change_position(const td_change *change) {
  TD_ASSERT(change->kind != TD_WATCHER_MARK);
  if (change->kind == TD_COMMIT) return td_bundle_position(((const td_entry *)change)->current);
  return ((const td_note *)change)->position;
}

void td_feed_unlink(td_feed *feed, td_change *change) {
  if (change->is_in_feed) TAILQ_REMOVE(&feed->changes, change, link);
  change->is_in_feed = false;
}

void td_feed_relink(td_feed *feed, td_change *change) {
  if (!change->is_in_feed) return;
  td_change *next = TAILQ_NEXT(change, link);
  *change->link.tqe_prev = change;
  *(next ? &next->link.tqe_prev : &feed->changes.tqh_last) = &TAILQ_NEXT(change, link);
}

void td_feed_put(td_feed *feed, td_change *change, td_change *pending) {
  td_feed_unlink(feed, change);
  if (pending) {
    TAILQ_INSERT_BEFORE(pending, change, link);
    td_feed_unlink(feed, pending);
  } else {
    TAILQ_INSERT_TAIL(&feed->changes, change, link);
  }
  change->is_in_feed = true;
  if (!RB_EMPTY(&feed->name_watchers) || !RB_EMPTY(&feed->prefix_watchers))
    td_feed_announce(feed, td_change_name(change), change);
}

// With no memory for the removal, it counts as forgotten. Its watchers then start anew.
void td_feed_add_removal(td_feed *feed, td_note note) {
  const char *name = note.name;
  struct td_removal *removal = td_allocate(NULL, removal_size(name), NULL);
  if (!removal) {
    td_feed_put(feed, &note.change, NULL);
    td_feed_unlink(feed, &note.change);
    feed->floor = td_max(feed->floor, note.position);
    return;
  }
  removal->note = note;
  removal->note.name = removal->name;
  memcpy(removal->name, name, strlen(name) + 1);
  STAILQ_INSERT_TAIL(&feed->removals, removal, link);
  feed->removals_size += removal_size(name);
  feed->has_unsaved_removals = true;
  td_feed_put(feed, &removal->note.change, NULL);
  while (feed->removals_size > MOST_REMOVALS_SIZE)
    forget_oldest_removal(feed);
}

td_code td_feed_visit_removals(const td_feed *feed, td_removal_visitor *visit, void *context,
                               td_error *error) {
  const struct td_removal *removal;
  STAILQ_FOREACH(removal, &feed->removals, link)
  TD_TRY(visit(context, &removal->note, error));
  return TD_OK;
}
