// What every kind of device provides.
#ifndef TD_DEVICE_DEVICE_H
#define TD_DEVICE_DEVICE_H

#include "device/name.h"
#include "tensor/bundle.h"
#include "tensord/store.h"

// The room on a device. Devices that draw on the same memory report the same figures.
typedef struct td_capacity {
  uint64_t used;
  uint64_t limit;
} td_capacity;

typedef struct td_device_ops {
  // Makes a bundle whose data is on the device.
  td_code (*place)(td_device *device, const td_bundle_parts *parts, td_bundle **out_bundle,
                   td_error *error);
  td_capacity (*capacity)(td_device *device);
  void (*destroy)(td_device *device);
} td_device_ops;

// The first member of each kind's own struct.
struct td_device {
  const td_device_ops *ops;
  char name[TD_MAX_JOB_SIZE + 72];
  const char *short_name; // The end of `name`, such as "CPU:0".
  td_device_spec spec;
  // Of the current versions. The store keeps these, under its lock.
  uint64_t bundle_count;
  uint64_t bundle_bytes;
};

// Where a daemon stands in its cluster.
typedef struct td_task {
  const char *job;
  unsigned index;
} td_task;

void td_device_init(td_device *device, const td_device_ops *ops, td_task task, const char *type,
                    unsigned index);

#endif
