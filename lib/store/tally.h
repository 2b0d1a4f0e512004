// A tally is the count of the bytes under one prefix. The store has one for each prefix that a
// quota names, and its lock guards them.
#ifndef TD_STORE_TALLY_H
#define TD_STORE_TALLY_H

#include <bsd/sys/tree.h>

#include "device/device.h"

typedef struct td_tally {
  RB_ENTRY(td_tally) node;
  struct td_tally *parent; // The tally of the longest prefix that this one's starts with, or NULL.
  size_t child_count;
  size_t references;
  uint64_t kept;      // The charges of the versions and the items.
  uint64_t evictable; // The part of `kept` that was sent as evictable.
  uint64_t held;      // By the sends in flight.
  size_t length;
  const char *prefix;
} td_tally;

// Starts zeroed.
typedef struct td_tallies {
  RB_HEAD(td_tally_tree, td_tally) tree;
  td_tally *last_found; // Spares a search, since names tend to come in runs.
} td_tallies;

// Gives the prefix's tally, which is counted from the index if it is new. NULL means
// TD_RESOURCE_EXHAUSTED.
td_tally *td_tally_acquire(td_store *store, const char *prefix, td_error *error);
void td_tally_release(td_store *store, td_tally *tally);

bool td_tally_covers(const td_tally *tally, const char *name);

// What a bundle counts for on this device: its data and its description.
uint64_t td_charge_of(const td_bundle *bundle, const td_device *device);

void td_tallies_add(td_tallies *tallies, const td_bundle *bundle, bool is_kept);

// Call it whenever the store begins or ceases to keep a version or an item.
static inline void td_tallies_count(td_tallies *tallies, const td_bundle *bundle, bool is_kept) {
  if (!RB_EMPTY(&tallies->tree)) td_tallies_add(tallies, bundle, is_kept);
}

#endif
