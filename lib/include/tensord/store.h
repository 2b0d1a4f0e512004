// Named, versioned bundles on named devices. Any thread may call any of this.
#ifndef TENSORD_STORE_H
#define TENSORD_STORE_H

#include "tensord/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct td_store td_store;

// A place for bundles. It belongs to its store.
typedef struct td_device td_device;

// Set `struct_size` to sizeof the struct. A zero field means its default.
typedef struct td_store_options {
  size_t struct_size;
  td_pool *pool;        // Required. It must outlive the store and its bundles.
  const char *job;      // For the devices' full names; "worker".
  unsigned task;        // Likewise.
  unsigned cpu_devices; // 1.
} td_store_options;

// Fails with TD_INVALID_ARGUMENT for a bad option.
TD_API TD_MUST_USE td_code td_store_create(const td_store_options *options, td_store **out_store,
                                           td_error *error);

// Release every bundle first. Accepts NULL.
TD_API void td_store_destroy(td_store *store);

// A bundle to be. Set `struct_size` to sizeof the struct.
typedef struct td_put {
  size_t struct_size;
  const char *name;   // UTF-8 without colons or control characters, of 1 to 1,024 bytes.
  const char *device; // In any spelling that tf.device resolves. NULL is CPU:0.
  td_tensor *const *tensors;
  const char *const *tensor_names; // NULL, or one for each tensor; no two the same, unless empty.
  size_t count;
  const td_metadata *metadata;
  size_t metadata_count;
} td_put;

// Places a bundle, and atomically replaces any other of that name. A CPU device shares the tensors
// and copies nothing. Fails with TD_INVALID_ARGUMENT or TD_RESOURCE_EXHAUSTED, and then has changed
// nothing. `out_version` may be NULL.
TD_API TD_MUST_USE td_code td_store_put(td_store *store, const td_put *put, uint64_t *out_version,
                                        td_error *error);

// Gives the current version, which stays whole until the caller releases it, whatever becomes of
// the name. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_store_get(td_store *store, const char *name, td_bundle **out_bundle,
                                        td_error *error);

// Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_store_remove(td_store *store, const char *name, td_error *error);

// Gives at most `capacity` bundles whose names start with `prefix` and sort after `after`, in byte
// order, and returns how many. Either string may be NULL. The caller releases each bundle.
TD_API size_t td_store_list(td_store *store, const char *prefix, const char *after,
                            td_bundle **out_bundles, size_t capacity);

// Returns NULL past the last device.
TD_API td_device *td_store_device(td_store *store, size_t index);

// Resolves a name as tf.device does. Fails with TD_INVALID_ARGUMENT, listing the devices.
TD_API TD_MUST_USE td_code td_store_find_device(td_store *store, const char *name,
                                                td_device **out_device, td_error *error);

// Returns the full name, such as "/job:worker/replica:0/task:0/device:CPU:0".
TD_API const char *td_device_name(const td_device *device);

TD_API const td_device *td_bundle_device(const td_bundle *bundle);

#ifdef __cplusplus
}
#endif

#endif
