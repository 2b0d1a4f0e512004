// What every kind of device provides.
//
// A CPU device keeps a bundle's tensors as they are. Every other keeps its *stream*: the tensors'
// data, one after another in the bundle's order. It is free to put each tensor where it likes.
#ifndef TD_DEVICE_DEVICE_H
#define TD_DEVICE_DEVICE_H

#include <limits.h>

#include "base/janitor.h"
#include "device/name.h"
#include "tensor/bundle.h"
#include "tensord/store.h"

// The room on a device. Devices that draw on the same memory report the same figures.
typedef struct td_capacity {
  uint64_t used;
  uint64_t limit;
} td_capacity;

enum { TD_IPC_HANDLE_SIZE = 64, TD_UUID_SIZE = 16 };

// How another process can reach a bundle's data.
typedef struct td_location {
  char path[PATH_MAX]; // Empty on a GPU.
  uint64_t size;       // Of the file or the allocation.
  bool has_ipc_handle;
  uint8_t ipc_handle[TD_IPC_HANDLE_SIZE];
  uint8_t gpu_uuid[TD_UUID_SIZE];
} td_location;

typedef struct td_placement td_placement;

// All of these may block, but for `locate` and `capacity`. A CPU device has only the last two.
typedef struct td_device_ops {
  // Makes room for a bundle whose tensors have no data, and gives it a placement.
  td_code (*reserve)(td_bundle *bundle, td_error *error);
  // The stream comes in order, in multiples of TD_BLOCK_SIZE but for its end.
  td_code (*write)(td_bundle *bundle, uint64_t offset, const void *data, size_t size,
                   td_error *error);
  // From here on the device keeps its promise for the bundle, which now has its version.
  td_code (*commit)(td_bundle *bundle, td_error *error);
  td_code (*read)(const td_bundle *bundle, uint64_t offset, void *data, size_t size,
                  td_error *error);
  // Optional: checks what can be checked quickly or, if `is_thorough`, all that can be.
  td_code (*check)(const td_bundle *bundle, bool is_thorough, td_error *error);
  // Optional: keeps a restart from finding the bundle. It can be read until it is released.
  // `successor` is the version that has replaced it, or NULL.
  td_code (*erase)(td_bundle *bundle, const td_bundle *successor, td_error *error);
  void (*locate)(const td_bundle *bundle, td_location *out_location);
  // Frees the device's part of a placement, committed or not. The janitor calls it.
  void (*discard)(td_placement *placement);

  td_capacity (*capacity)(td_device *device);
  void (*destroy)(td_device *device);
} td_device_ops;

// What the devices of one store share.
typedef struct td_device_context {
  td_store_options options; // Its strings last only while the store is being created.
  td_janitor janitor;
} td_device_context;

// The first member of each kind's own struct.
struct td_device {
  const td_device_ops *ops;
  td_device_context *context;
  char name[TD_MAX_JOB_SIZE + 72];
  const char *short_name; // The end of `name`, such as "CPU:0".
  td_device_spec spec;
  uint64_t limit;
  atomic_uint_least64_t used; // By its placements.
  // Of the current versions. The store keeps these, under its lock.
  uint64_t bundle_count;
  uint64_t bundle_bytes;
};

void td_device_init(td_device *device, const td_device_ops *ops, td_device_context *context,
                    const char *type, unsigned index);

static inline bool td_device_is_host(const td_device *device) {
  return !device->ops->reserve;
}

static inline bool td_device_has_files(const td_device *device) {
  return device->ops->erase;
}

static inline td_allocator *td_device_allocator(const td_device *device) {
  return td_pool_allocator(device->context->options.pool);
}

// The `capacity` of a device that has placements.
td_capacity td_device_own_capacity(td_device *device);

// Tells the store's owner of something that no caller may be there to hear of.
void td_device_notice(const td_device_context *context, const td_error *notice);

#endif
