// What every kind of device provides.
//
// A bundle's *stream* is its tensors' data, one after another in the bundle's order. A device is
// free to put each tensor where it likes.
#ifndef TD_DEVICE_DEVICE_H
#define TD_DEVICE_DEVICE_H

#include <limits.h>

#include "base/task_queue.h"
#include "device/name.h"
#include "tensor/boxes.h"
#include "tensord/store.h"

// The room on a device. Devices that draw on the same memory report the same figures.
typedef struct td_capacity {
  uint64_t used;
  uint64_t limit;
  uint64_t held;  // The part of `used` that only other processes keep alive.
  uint64_t spare; // Beyond `used`: what waits to be reused.
} td_capacity;

enum { TD_IPC_HANDLE_SIZE = 64, TD_UUID_SIZE = 16 };

// How another process can reach a bundle's data.
typedef struct td_location {
  char path[PATH_MAX]; // Empty on a GPU.
  uint64_t size;       // The size of the file or the allocation.
  bool has_ipc_handle;
  uint8_t ipc_handle[TD_IPC_HANDLE_SIZE];
  uint8_t gpu_uuid[TD_UUID_SIZE];
} td_location;

// Two descriptors of one file, which their receiver closes.
typedef struct td_lent_file {
  int writable;
  int readable;
} td_lent_file;

typedef struct td_placement td_placement;

// Every operation but `locate` and `capacity` may block, unless the device is in memory. A slice
// may run on from its tensor into the following tensors of the stream.
typedef struct td_device_ops {
  // Makes room for the tensors that have no data.
  td_code (*reserve)(td_bundle *bundle, td_error *error);
  // Several threads may write at once, if their slices do not overlap.
  td_code (*write)(td_bundle *bundle, td_slice slice, const void *data, td_error *error);
  // Gives `copy` the data of `source`, which is on this device, without copying that data. The call
  // takes the place of `reserve` and `write`. The copy has the source's tensors already.
  // TD_UNIMPLEMENTED means that the device cannot share this bundle.
  td_code (*share)(const td_bundle *source, td_bundle *copy, td_error *error);
  // Optional: makes the bundle, which now has its version, as persistent as the device promises.
  td_code (*commit)(td_bundle *bundle, td_error *error);
  td_code (*read)(const td_bundle *bundle, td_slice slice, void *data, td_error *error);
  // Optional: checks what can be checked quickly or, if `is_thorough`, all that can be.
  td_code (*check)(const td_bundle *bundle, bool is_thorough, td_error *error);
  // Optional: keeps a restart from finding the bundle. The bundle can be read until it is released.
  // `successor` is the version that has replaced the bundle, or NULL.
  td_code (*erase)(td_bundle *bundle, const td_bundle *successor, td_error *error);
  // Only a device that gives its bundles placements has `locate` and `discard`.
  void (*locate)(const td_bundle *bundle, td_location *out_location);
  // Optional, for a device whose placements may share their room or be held by other processes:
  // the bundle's part of the room that would come free if the `versions` of its name were erased.
  uint64_t (*room_to_gain)(const td_bundle *bundle, size_t versions);
  // Frees the device's part of a placement, committed or not. The call runs on the cleanup thread.
  void (*discard)(td_placement *placement);
  // Optional: frees the room that other processes have let go of, and the spare room that has lain
  // idle, or with `is_short` all spare room.
  void (*reclaim)(td_device *device, bool is_short);

  // Only a device that `lends_files` has the next three, which are for bundles that are not yet
  // committed.

  // Opens the bundle's file for another process to fill in place. The file is blank, but if the
  // borrower `overwrites` all the data it may have an earlier version of the same name.
  td_code (*lend)(td_bundle *bundle, bool overwrites, td_lent_file *out_file, td_error *error);
  // Fails with TD_ABORTED if any process can still write to the file.
  td_code (*take_back)(td_bundle *bundle, td_error *error);
  // If the bundle's file still has the data of an earlier version of its name, gives that version
  // and the address of the slice, to be changed in place. Otherwise returns NULL.
  uint8_t *(*find_old_data)(td_bundle *bundle, td_slice slice, uint64_t *out_version);

  td_capacity (*capacity)(td_device *device);
  void (*destroy)(td_device *device);
} td_device_ops;

// Something that a caller has too little of.
typedef struct td_shortage {
  td_device *device; // The device that lacks room, or NULL if the pool lacks memory.
  // Tries again to get what is needed, and returns how many bytes are still lacking. May block.
  uint64_t (*lack)(void *subject);
  void *subject;
  bool is_of_descriptors; // The lack is not of bytes, so no bundle is evicted for it.
} td_shortage;

// Frees what it can for a shortage, and returns whether the lack has ended. May block.
typedef bool td_reliever(void *context, const td_shortage *shortage);

// Returns whether all who may read the name `to` may read `from` too. Any thread may call it.
typedef bool td_link_guard(void *context, const char *from, const char *to);

// What the devices of one store share.
typedef struct td_device_context {
  td_store_options options; // The options' strings last only while the store is being created.
  td_task_queue cleanup;    // Frees the files and the GPU memory of released versions, in order.
  // The threads of `writers` and `disk_writers` write one stage of an upload while the next stage
  // fills. The store ends both queues.
  td_task_queue writers;
  // Disks have their own queue, so that a slow disk holds up no other device.
  td_task_queue disk_writers;
  td_reliever *relieve;
  void *relieve_context;
  td_link_guard *may_link; // Optional.
  void *may_link_context;
  // Pages that one name has had never go to another. A process can have the kernel hold pages of a
  // file that it has closed, as sendfile does, and would then see what they are reused for.
  atomic_bool keeps_names_apart;
} td_device_context;

// The worst event that a device's bundles outlive.
typedef enum td_persistence {
  TD_OUTLIVES_NOTHING,
  TD_OUTLIVES_STOP,
  TD_OUTLIVES_CRASH,
  TD_OUTLIVES_POWER_CUT,
} td_persistence;

// Each kind of device has a struct of its own, which starts with a td_device.
struct td_device {
  const td_device_ops *ops;
  td_device_context *context;
  char name[TD_MAX_JOB_SIZE + 72];
  const char *short_name; // The end of `name`, such as "CPU:0".
  td_device_spec spec;
  td_persistence persistence;
  bool is_in_memory;  // The device's tensors have their data at addresses in this process.
  bool is_on_disk;    // The device's reads and writes may wait for a disk.
  bool reads_at_once; // A read takes no longer than a copy in memory.
  bool lends_files;
  uint64_t unit; // A bundle's room is a multiple of this power of two.
  uint64_t limit;
  atomic_uint_least64_t used; // The bytes that the device's placements take, plus the next two.
  // The bytes of released versions that other processes have open or mapped.
  atomic_uint_least64_t held;
  atomic_uint_least64_t spare; // The bytes that wait to be reused, and give way to any shortage.
  // `bundle_count` and `bundle_bytes` cover the current versions. The store updates both under its
  // lock.
  uint64_t bundle_count;
  uint64_t bundle_bytes;
  atomic_uint_least64_t evictable_room; // No less than what evictions could free on the device.
  atomic_uint_least64_t evictions;      // The versions that have been evicted, and their data.
  atomic_uint_least64_t evicted_bytes;
};

void td_device_init(td_device *device, const td_device_ops *ops, td_device_context *context,
                    const char *type, unsigned index);

static inline bool td_device_has_files(const td_device *device) {
  return device->ops->erase;
}

static inline td_allocator *td_device_allocator(const td_device *device) {
  return td_pool_allocator(device->context->options.pool);
}

// Implements `capacity` for a device that has placements.
td_capacity td_device_own_capacity(td_device *device);

// Ends a shortage if possible, first with what the device can free and then with the store's
// `relieve`. Returns whether the shortage has ended.
bool td_device_make_room(const td_shortage *shortage);

// Reports an event to the store's owner, since there may be no caller to return an error to.
void td_device_notice(const td_device_context *context, const td_error *notice);

#endif
