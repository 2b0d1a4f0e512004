// Reading the change feed, for one name or for every name with a prefix.
//
// A watcher holds no version, and its size does not depend on the names. So a slow one skips to
// each name's latest version, and never holds up a sender.
#ifndef TD_STORE_WATCH_H
#define TD_STORE_WATCH_H

#include "base/memory/arena.h"
#include "base/prefixes.h"
#include "tensord/store.h"

typedef struct td_watcher td_watcher;

// Called on any thread, with the store locked, so it must be quick and must not use the store.
typedef struct td_waker {
  void (*wake)(void *context);
  void *context;
} td_waker;

// See WatchRequest in tensord.proto.
typedef struct td_watch_plan {
  const char *name;
  bool is_prefix;
  bool wants_removals;
  bool is_follower; // A listing has the removals that the feed remembers, too.
  uint64_t newer_than;
  uint64_t life;
} td_watch_plan;

TD_MUST_USE td_code td_watcher_create(td_store *store, const td_watch_plan *watch, td_waker waker,
                                      td_watcher **out_watcher, td_error *error);

// Creates a watcher that reads nothing. It is woken by any change to the name, and by
// td_store_wake.
TD_MUST_USE td_code td_watcher_create_for_waking(td_store *store, const char *name, td_waker waker,
                                                 td_watcher **out_watcher, td_error *error);

// The watcher's waker is not called afterwards. Accepts NULL.
void td_watcher_destroy(td_watcher *watcher);

// The name or the prefix that the watcher was made for.
const char *td_watcher_name(const td_watcher *watcher);
bool td_watcher_is_prefix(const td_watcher *watcher);

typedef struct td_event {
  td_bundle *bundle; // The new version, which the reader releases. A removal has the rest instead.
  const char *name;
  uint64_t version;
  uint64_t position;
  bool is_expiry;
} td_event;

enum { TD_MAX_EVENTS = 256 };

typedef struct td_events {
  uint64_t life;
  uint64_t position; // A new watcher that starts from here misses nothing.
  bool is_reset;     // See Reply in tensord.proto.
  bool is_listing;   // Whether the listing that a reset began goes on.
  bool ends_listing; // `ends_listing` and `is_reset` are news, even with no events.
  bool has_more;     // Whether another read would go on at once.
  bool is_drained;   // Whether no change is left to read, not even one that is pending.
  size_t count;
  td_event items[TD_MAX_EVENTS];
} td_events;

// Takes the next events, oldest first. It looks at only so many changes, and so does not block. The
// names of removals go in the arena. A failure loses nothing.
TD_MUST_USE td_code td_watcher_read(td_watcher *watcher, td_arena *arena, td_events *out_events,
                                    td_error *error);

// As td_watcher_read, but a watcher of a prefix passes over the names that `wanted` does not cover.
TD_MUST_USE td_code td_watcher_read_among(td_watcher *watcher, td_prefixes wanted, td_arena *arena,
                                          td_events *out_events, td_error *error);

// Has the next read begin a fresh listing.
void td_watcher_reset(td_watcher *watcher);

// Returns false if there has been news since the last read or call of this. Otherwise the waker is
// called once when there is.
bool td_watcher_arm(td_watcher *watcher);

// Wakes the watchers of this one name, although it has not changed.
void td_store_wake(td_store *store, const char *name);

// Wakes every watcher that is a follower.
void td_store_wake_followers(td_store *store);

#endif
