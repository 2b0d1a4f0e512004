// The inside of a bundle, for the devices and the store.
#ifndef TD_TENSOR_BUNDLE_H
#define TD_TENSOR_BUNDLE_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/span.h"
#include "tensord/tensor.h"

// The data of a bundle that is not in this process's memory. Only the bundle's device knows what
// follows this struct.
typedef struct td_storage {
  void (*release)(struct td_storage *storage);
} td_storage;

typedef struct td_bundle_slot {
  td_tensor *tensor;
  uint32_t name;   // The offset of the tensor's name from the start of the bundle.
  uint32_t sorted; // The index of the tensor whose name sorts into this place.
} td_bundle_slot;

enum { TD_SHORT_DEVICE_NAME_SIZE = 16 };

// The facts that few bundles have. They lie apart, so that the many small bundles stay small.
typedef struct td_bundle_extras {
  uint64_t supersedes; // The version that had the same content on another device, or 0.
  // Only a version that has come from another daemon has `position` and `origin_device`.
  uint64_t position; // Its place in this daemon's change feed, until a restart.
  char origin_device[TD_SHORT_DEVICE_NAME_SIZE];
  // The halves of the content's digest, once it is known. The low half is set last.
  atomic_uint_least64_t digest_low;
  atomic_uint_least64_t digest_high;
} td_bundle_extras;

// A bundle is one allocation: after the slots come the metadata entries, then the entries' indexes
// in the order of their keys, and then all the text, name first.
struct td_bundle {
  atomic_uint references;
  uint32_t count;
  uint32_t metadata_count : 24;
  // The members from here to `storage` are set before any other thread can see the bundle.
  bool is_evictable;
  uint32_t keep; // How many versions the bundle's name keeps; 0 for an item of a queue.
  td_allocator *allocator;
  uint64_t size; // The size of the tensors' data.
  uint64_t version;
  uint64_t expires; // When the bundle expires, on td_wall_now's clock; 0 for never.
  struct td_device *device;
  td_storage *storage; // If the bundle has a storage, its tensors have no data.
  td_bundle_extras *_Atomic extras;
  td_bundle_slot slots[];
};

typedef struct td_bundle_parts {
  const char *name;
  td_tensor *const *tensors;       // NULL leaves the slots empty, for td_bundle_fill_slot.
  const char *const *tensor_names; // NULL, or one for each tensor.
  size_t count;
  const td_metadata *metadata;
  size_t metadata_count;
} td_bundle_parts;

// Checks the parts, and gives what td_bundle_allocated_size would for their bundle.
TD_MUST_USE td_code td_bundle_measure(const td_bundle_parts *parts, size_t *out_size,
                                      td_error *error);

// Checks and copies the text, and retains the tensors.
TD_MUST_USE td_code td_bundle_create(td_allocator *allocator, const td_bundle_parts *parts,
                                     td_bundle **out_bundle, td_error *error);

// Creates a bundle with the tensor names, metadata, expiry and evictable mark of `model`, and empty
// slots.
TD_MUST_USE td_code td_bundle_create_like(td_allocator *allocator, const td_bundle *model,
                                          const char *name, td_bundle **out_bundle,
                                          td_error *error);

// Takes over the caller's reference to the tensor.
void td_bundle_fill_slot(td_bundle *bundle, size_t index, td_tensor *tensor);

// Fills a slot with a tensor that has no data. The caller has checked `layout`.
TD_MUST_USE td_code td_bundle_describe_slot(td_bundle *bundle, size_t index, const td_view *layout,
                                            td_error *error);

// Finds the tensor whose own name this is.
bool td_bundle_find_named(const td_bundle *bundle, const char *name, size_t *out_index);

// Finds the tensor of which this is a further name. See tensor/ties.h.
bool td_bundle_find_tied(const td_bundle *bundle, const char *name, size_t *out_index);

// Returns the metadata entry whose key is `prefix` and then `rest`, or NULL.
const td_metadata *td_bundle_find_entry(const td_bundle *bundle, const char *prefix,
                                        const char *rest);

// Returns the bundle's name, each tensor's name, and each metadata key and value, every one with
// its NUL.
td_span td_bundle_texts(const td_bundle *bundle);

// The size of the bundle's own allocation, which leaves out its tensors.
size_t td_bundle_allocated_size(const td_bundle *bundle);

// Offers the bundle's own allocation and its extras to td_pool_move, and returns its new address.
// The caller has the only reference.
td_bundle *td_bundle_move(td_bundle *bundle);

// Gives the bundle extras, unless it has them. Returns NULL if memory is short.
td_bundle_extras *td_bundle_extend(td_bundle *bundle, td_error *error);

TD_MUST_USE td_code td_bundle_set_supersedes(td_bundle *bundle, uint64_t version, td_error *error);

static inline uint64_t td_bundle_supersedes(const td_bundle *bundle) {
  const td_bundle_extras *extras = bundle->extras;
  return extras ? extras->supersedes : 0;
}

// `name` is a device's short name, or empty for none. Anything but visible ASCII is left out.
TD_MUST_USE td_code td_bundle_set_origin_device(td_bundle *bundle, const char *name,
                                                td_error *error);

// Gives the device that the version has at its origin, or "" if it is this daemon's own.
static inline const char *td_bundle_origin_device(const td_bundle *bundle) {
  const td_bundle_extras *extras = bundle->extras;
  return extras ? extras->origin_device : "";
}

static inline bool td_bundle_is_followed(const td_bundle *bundle) {
  return *td_bundle_origin_device(bundle);
}

// Whether the bundle is an item of the queue that has its name, and not a version of that name.
static inline bool td_bundle_is_item(const td_bundle *bundle) {
  return bundle->keep == 0;
}

// The place of the bundle's commit in the change feed.
static inline uint64_t td_bundle_position(const td_bundle *bundle) {
  const td_bundle_extras *extras = bundle->extras;
  return extras && extras->position ? extras->position : bundle->version;
}

static inline bool td_bundle_has_expired(const td_bundle *bundle) {
  return bundle->expires && bundle->expires <= td_wall_now();
}

#endif
