// The inside of a bundle, for the devices and the store.
#ifndef TD_TENSOR_BUNDLE_H
#define TD_TENSOR_BUNDLE_H

#include <stdatomic.h>

#include "tensord/tensor.h"

typedef struct td_bundle_slot {
  td_tensor *tensor;
  uint32_t name;   // An offset from the start of the bundle.
  uint32_t sorted; // The index of the tensor whose name sorts into this place.
} td_bundle_slot;

// One allocation: after the slots come the metadata entries, then all the text, name first.
struct td_bundle {
  atomic_uint references;
  uint32_t count;
  uint32_t metadata_count;
  uint32_t allocated;
  td_allocator *allocator;
  uint64_t size; // Of the tensors' data.
  // The store sets these before anyone else can see the bundle.
  uint64_t version;
  struct td_device *device;
  td_bundle_slot slots[];
};

typedef struct td_bundle_parts {
  const char *name;
  td_tensor *const *tensors;
  const char *const *tensor_names; // NULL, or one for each tensor.
  size_t count;
  const td_metadata *metadata;
  size_t metadata_count;
} td_bundle_parts;

// Checks and copies the text, and retains the tensors.
TD_MUST_USE td_code td_bundle_create(td_allocator *allocator, const td_bundle_parts *parts,
                                     td_bundle **out_bundle, td_error *error);

#endif
