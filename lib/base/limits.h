// The limits that peers can observe. docs/protocol.md lists them.
#ifndef TD_BASE_LIMITS_H
#define TD_BASE_LIMITS_H

#include <stdint.h>

enum {
  TD_MAX_RANK = 254,            // TensorFlow's.
  TD_MAX_NESTING = 100,         // Protobuf's, of messages and groups.
  TD_MAX_NAME_SIZE = 1024,      // Of a bundle, a tensor or a device.
  TD_MAX_TENSORS = 500000,      // In one bundle.
  TD_MAX_SOURCE_BUNDLES = 4096, // That a call or an import takes tensors from.
  TD_MAX_METADATA_COUNT = 1 << 16,
  TD_MAX_METADATA_SIZE = 8 << 20,  // Of all of a bundle's keys and values.
  TD_MAX_OP_FIELDS_SIZE = 1 << 20, // Of all that a SendTensorOp holds besides its tensors.
  TD_MAX_REQUEST_SIZE = 256 << 20,
  TD_MAX_REPLY_SIZE = 16 << 20,
  TD_LEAST_TOKEN_SIZE = 16,
  TD_MAX_TOKEN_SIZE = 512,
};

#define TD_MAX_OP_SIZE (UINT64_C(1) << 48)

#endif
