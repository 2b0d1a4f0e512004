// Entries by name: a hash table to look one up, and a tree to list them in order. Not thread-safe.
#ifndef TD_STORE_INDEX_H
#define TD_STORE_INDEX_H

#include "store/entry.h"

typedef struct td_buckets {
  struct td_entry **heads;
  size_t count; // A power of two, or 0.
} td_buckets;

typedef struct td_index {
  td_allocator *allocator;
  td_buckets buckets;
  // A table that is resized is emptied into the new one a little with each change.
  td_buckets old_buckets;
  size_t moved; // How many of those have been.
  size_t count;
  uint64_t seed;
  RB_HEAD(td_entry_tree, td_entry) tree;
} td_index;

void td_index_init(td_index *index, td_allocator *allocator);
void td_index_fini(td_index *index);

// Returns NULL if there is none.
td_entry *td_index_find(const td_index *index, const char *name);

// Makes an entry for a name that has none, and takes over the reference to its first version. NULL
// means TD_RESOURCE_EXHAUSTED.
td_entry *td_index_add(td_index *index, td_bundle *bundle, td_error *error);

// Frees an entry that has no history, and gives up the reference to its current version.
void td_index_remove(td_index *index, td_entry *entry);

// Offers the entry to td_pool_move, and returns its new address. The caller mends the feed.
td_entry *td_index_move(td_index *index, td_entry *entry);

// Gives the first entry whose name is at least `least` and sorts after `after`. Both this and
// td_index_next return NULL past the last.
td_entry *td_index_seek(td_index *index, const char *least, const char *after);
td_entry *td_index_next(td_entry *entry);

#endif
