// How a run reaches the bundles of a store. Any thread may use it, and all of it may block.
#ifndef TD_GRAPH_BRIDGE_H
#define TD_GRAPH_BRIDGE_H

#include "tensor/bundle.h"

// A bundle to be. See td_put.
typedef struct td_publication {
  td_bundle_parts parts;
  const char *device;
  bool if_absent;
  uint64_t if_version;
  uint64_t ttl_ms;
} td_publication;

// The bundle is borrowed.
typedef td_code td_bundle_user(void *subject, const td_bundle *bundle);

typedef struct td_bridge td_bridge;

struct td_bridge {
  td_code (*publish)(td_bridge *self, const td_publication *publication, td_error *error);
  // Shows the current version to `use`, and returns what that does.
  td_code (*fetch)(td_bridge *self, const char *name, td_bundle_user *use, void *subject,
                   td_error *error);
  // These are td_bundle_load and td_bundle_read.
  td_code (*load)(const td_bundle *bundle, size_t index, td_allocator *allocator,
                  td_tensor **out_tensor, td_error *error);
  td_code (*read)(const td_bundle *bundle, size_t index, uint64_t offset, void *data, size_t size,
                  td_error *error);
};

#endif
