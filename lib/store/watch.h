// Watching a name, or every name with a prefix, for new versions.
//
// A watcher keeps at most one unseen version of each name, the latest. So it costs a sender one
// table update, however slow its owner is, and holds no old version alive.
#ifndef TD_STORE_WATCH_H
#define TD_STORE_WATCH_H

#include <bsd/sys/tree.h>

#include "tensord/store.h"

typedef struct td_watcher td_watcher;

// Called on any thread, with the store locked, so it must be quick and must not use the store.
typedef struct td_waker {
  void (*wake)(void *context);
  void *context;
} td_waker;

// The current versions above `newer_than` count as unseen. For a prefix, finding them is slow work.
TD_MUST_USE td_code td_watcher_create(td_store *store, const char *name, bool is_prefix,
                                      uint64_t newer_than, td_waker waker, td_watcher **out_watcher,
                                      td_error *error);

// Its waker is not called after this. Accepts NULL.
void td_watcher_destroy(td_watcher *watcher);

// Takes some unseen versions, oldest first; the caller releases them. Fails with
// TD_RESOURCE_EXHAUSTED if one was missed for lack of memory.
TD_MUST_USE td_code td_watcher_take(td_watcher *watcher, td_bundle **out_bundles, size_t capacity,
                                    size_t *out_count, td_error *error);

// Returns false if there is something to take. Otherwise the waker is called once when there is.
bool td_watcher_arm(td_watcher *watcher);

// The store's side, under its lock. Starts zeroed.

typedef struct td_watchers {
  RB_HEAD(td_watcher_tree, td_watcher) of_names;
  struct td_watcher_tree of_prefixes;
} td_watchers;

// The caller must hold a reference to the version that this one displaces.
void td_watchers_announce(td_watchers *watchers, td_bundle *bundle, bool is_removed);

#endif
