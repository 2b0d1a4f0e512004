// Finding the groups of names that take the most room.
#ifndef TD_STORE_PREFIXES_H
#define TD_STORE_PREFIXES_H

#include "base/limits.h"
#include "tensord/store.h"

// The names that have the same text up to a slash, or one name that has no such slash.
typedef struct td_name_group {
  uint64_t bundle_count;
  uint64_t size; // Of the data of their current and kept versions.
  char prefix[TD_MAX_NAME_SIZE + 1];
} td_name_group;

// Set the first three members, and leave the rest zero.
typedef struct td_ranking {
  size_t common_size;      // A group ends at the first slash after this many bytes of a name.
  td_name_group **largest; // Points to `capacity` groups, which get filled and sorted.
  size_t capacity;
  size_t count;
  uint64_t bundle_count; // This and the next are of all the names so far.
  uint64_t size;
  td_name_group last; // The group that the next name may belong to.
} td_ranking;

// Adds the names that start with `prefix`, which must sort after all the names so far. The time
// grows with their number, but the store is locked only for a few of them at a time.
void td_ranking_add(td_ranking *ranking, td_store *store, const char *prefix);

// Call this after the last td_ranking_add.
void td_ranking_finish(td_ranking *ranking);

#endif
