#include "device/device.h"

#include <stdio.h>

void td_device_init(td_device *device, const td_device_ops *ops, td_task task, const char *type,
                    unsigned index) {
  *device = (td_device){.ops = ops};
  size_t length = (size_t)snprintf(device->name, sizeof device->name,
                                   "/job:%s/replica:0/task:%u/device:", task.job, task.index);
  snprintf(device->name + length, sizeof device->name - length, "%s:%u", type, index);
  device->short_name = device->name + length;
  td_device_spec_parse(device->name, &device->spec);
}

const char *td_device_name(const td_device *device) {
  return device->name;
}

const td_device *td_bundle_device(const td_bundle *bundle) {
  return bundle->device;
}
