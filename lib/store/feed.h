// The change feed: every name's latest commit, and the recent removals, in the order of their
// positions. The store's lock guards it.
//
// A change's position is its version, unless the change has come from another daemon. It then keeps
// that daemon's version, and gets a higher number of this one's as its position.
//
// The feed is one list. A commit moves its entry to the end, so the list is never much longer than
// the names are many. A watcher that has something to read keeps only a mark in the list.
#ifndef TD_STORE_FEED_H
#define TD_STORE_FEED_H

#include <bsd/sys/tree.h>
#include <sys/queue.h>

#include "tensord/tensor.h"

typedef enum td_change_kind {
  TD_COMMIT,  // A commit is the start of a td_entry.
  TD_REMOVAL, // A removal, an expiry or a pending commit is the start of a td_note.
  TD_EXPIRY,
  TD_PENDING_COMMIT, // Has its version, but is not visible yet. Watchers must not pass it.
  TD_WATCHER_MARK,
} td_change_kind;

typedef struct td_change {
  TAILQ_ENTRY(td_change) link;
  uint8_t kind; // A td_change_kind.
  bool is_in_feed;
  bool is_being_taken; // Only a commit uses this flag, which fits in the struct's padding.
} td_change;

// The position of a removal from before the store's start. Only followers read those.
enum { TD_EARLIER_LIFE = 1 };

// A change that has no entry.
typedef struct td_note {
  td_change change;
  const char *name;
  uint64_t version;
  uint64_t position;
  bool is_passed_on; // A removal of a name that this store lacked, which only followers hear of.
} td_note;

typedef struct td_feed {
  TAILQ_HEAD(, td_change) changes;
  STAILQ_HEAD(, td_removal) removals; // Oldest first.
  size_t removals_size;
  bool has_unsaved_removals;
  bool is_followed; // A follower has read the feed, in this run or an earlier one.
  uint64_t floor;   // Removals up to this position may have been forgotten.
  uint64_t life;    // A random number for this run, since the next may give out lower versions.
  RB_HEAD(td_watcher_tree, td_watcher) name_watchers;
  struct td_watcher_tree prefix_watchers;
} td_feed;

void td_feed_init(td_feed *feed);

// No watcher may be left.
void td_feed_fini(td_feed *feed);

const char *td_change_name(const td_change *change);
uint64_t td_change_version(const td_change *change);
uint64_t td_change_position(const td_change *change);

// Moves a change to the place of `pending`, or with NULL for that to the end, and tells its
// watchers.
void td_feed_put(td_feed *feed, td_change *change, td_change *pending);

// Does nothing if the change is not in the feed.
void td_feed_unlink(td_feed *feed, td_change *change);

// Mends the feed after a change's bytes have been moved to this address.
void td_feed_relink(td_feed *feed, td_change *change);

// Adds a copy of a removal or an expiry, and forgets the oldest of those once they take a MiB.
void td_feed_add_removal(td_feed *feed, td_note note);

// Visits the removals and expiries, oldest first, until the visitor fails.
typedef td_code td_removal_visitor(void *context, const td_note *removal, td_error *error);
TD_MUST_USE td_code td_feed_visit_removals(const td_feed *feed, td_removal_visitor *visit,
                                           void *context, td_error *error);

// Wakes the watchers of a name, and has them read `change` unless that is NULL. It is in watch.c.
void td_feed_announce(td_feed *feed, const char *name, td_change *change);

#endif
