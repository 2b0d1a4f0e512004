// Where a bundle's tensors lie on a device that is no CPU, and the room that they take there.
#ifndef TD_DEVICE_PLACEMENT_H
#define TD_DEVICE_PLACEMENT_H

#include "device/device.h"

// Each kind of device has a struct of its own for a bundle, which starts with a td_placement. The
// placement goes to the cleanup thread when the last bundle that has it is released.
struct td_placement {
  td_storage storage;
  atomic_uint references;
  td_task discarding;
  td_device *device;
  size_t allocated;
  uint64_t room;
  atomic_bool is_damaged;
  atomic_bool is_gone; // The damage is that another process has deleted the file.
  size_t count;
  uint64_t *starts; // Each tensor's offset in the stream, and then the stream's end.
  uint64_t *places; // Each tensor's offset in the file or allocation, which the device sets.
};

// Gives the bundle a zeroed struct of `size` bytes. NULL means TD_RESOURCE_EXHAUSTED.
void *td_placement_create(td_bundle *bundle, size_t size, td_error *error);

static inline td_placement *td_placement_of(const td_bundle *bundle) {
  return (td_placement *)bundle->storage;
}

// Offers the bundle's placement to td_pool_move, if it has one to itself. The caller has the only
// reference to the bundle, which is committed.
void td_placement_move(td_bundle *bundle);

// Returns where a slice starts in the bundle's stream.
static inline uint64_t td_stream_offset(const td_bundle *bundle, td_slice slice) {
  return td_placement_of(bundle)->starts[slice.index] + slice.offset;
}

// Both functions count `room` against the device's limit until the placement is discarded.
// td_placement_claim fails with TD_RESOURCE_EXHAUSTED if the room does not fit. td_placement_count
// is for data that is on the device already.
TD_MUST_USE td_code td_placement_claim(td_placement *placement, uint64_t room, td_error *error);
void td_placement_count(td_placement *placement, uint64_t room);

// A part of the stream that is in one piece on the device.
typedef struct td_device_run {
  uint64_t place;
  size_t size;
} td_device_run;

// Returns the longest run of at most `size` bytes at `offset`, which is inside the stream.
td_device_run td_placement_run(const td_placement *placement, uint64_t offset, size_t size);

#endif
