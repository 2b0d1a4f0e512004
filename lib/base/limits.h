// The limits that peers can observe. docs/protocol.md lists them.
#ifndef TD_BASE_LIMITS_H
#define TD_BASE_LIMITS_H

#include <stdint.h>

enum {
  TD_MAX_RANK = 254,            // TensorFlow's limit.
  TD_MAX_NESTING = 100,         // Protobuf's limit for messages and groups.
  TD_MAX_NAME_SIZE = 1024,      // The name of a bundle, a tensor or a device.
  TD_MAX_TENSORS = 500000,      // The tensors in one bundle.
  TD_MAX_SOURCE_BUNDLES = 4096, // The bundles that a call or an import takes tensors from.
  TD_MAX_METADATA_COUNT = 1 << 16,
  TD_MAX_METADATA_SIZE = 15 << 20, // All of a bundle's keys and values. Any one fits in a reply.
  TD_MAX_OP_FIELDS_SIZE = 1 << 20, // All the fields of a SendTensorOp except its tensors.
  TD_MAX_REQUEST_SIZE = 256 << 20,
  TD_MAX_REPLY_SIZE = 16 << 20,
  TD_MAX_KEEP = 1000,
  TD_MAX_DRAFTS = 1 << 16,        // That have ids, and are open at once.
  TD_MAX_RESERVATIONS = 1024,     // Of one connection.
  TD_MAX_BOXES_PER_TENSOR = 4096, // In one draft.
  TD_MAX_LEASE_MILLISECONDS = 3600 * 1000,
  TD_LEAST_TOKEN_SIZE = 16,
  TD_MAX_TOKEN_SIZE = 512,
  TD_MAX_CLIENT_NAME_SIZE = 128,
  TD_MAX_SOURCES = 8,      // The daemons that one daemon follows directly.
  TD_MAX_UPSTREAM = 64,    // Those that it follows, directly or not.
  TD_MAX_FOLLOWERS = 4096, // Of one daemon, direct or not.
  TD_MAX_FOLLOWED_PREFIXES = 64,
  TD_MAX_STRIPES = 16,
};

#define TD_MAX_OP_SIZE (UINT64_C(1) << 48)

enum { TD_MAX_POPPED_ITEMS = 1024 };

// Less data is quicker through a socket than through a passed file.
enum { TD_LEAST_SIZE_IN_PLACE = 256 << 10 };

#endif
