// Bundles by name: a hash table to look one up, and a tree to list them in order. The index holds
// one reference to each bundle. Not thread-safe.
#ifndef TD_STORE_INDEX_H
#define TD_STORE_INDEX_H

#include <bsd/sys/tree.h>

#include "tensord/tensor.h"

typedef struct td_buckets {
  struct td_bundle_entry **heads;
  size_t count; // A power of two, or 0.
} td_buckets;

typedef struct td_bundle_index {
  td_allocator *allocator;
  td_buckets buckets;
  // A table that is resized is emptied into the new one a little with each change.
  td_buckets old_buckets;
  size_t moved; // How many of those have been.
  size_t count;
  uint64_t seed;
  RB_HEAD(td_bundle_entry_tree, td_bundle_entry) tree;
} td_bundle_index;

void td_bundle_index_init(td_bundle_index *index, td_allocator *allocator);
void td_bundle_index_fini(td_bundle_index *index);

// Returns NULL if there is none.
td_bundle *td_bundle_index_find(const td_bundle_index *index, const char *name);

// Takes over a reference to `bundle`, unless it fails, and gives up the one to the bundle that had
// the name, or NULL.
TD_MUST_USE td_code td_bundle_index_put(td_bundle_index *index, td_bundle *bundle,
                                        td_bundle **out_replaced, td_error *error);

// Gives up the reference to the bundle, or returns NULL.
td_bundle *td_bundle_index_remove(td_bundle_index *index, const char *name);

// See td_store_list.
size_t td_bundle_index_list(td_bundle_index *index, const char *prefix, const char *after,
                            td_bundle **out_bundles, size_t capacity);

#endif
