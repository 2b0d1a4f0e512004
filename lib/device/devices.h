// The devices of one store. The set never changes once it is made.
#ifndef TD_DEVICE_DEVICES_H
#define TD_DEVICE_DEVICES_H

#include "device/device.h"

enum { TD_MAX_CPU_DEVICES = 64, TD_MAX_DEVICES = TD_MAX_CPU_DEVICES };

typedef struct td_devices {
  size_t count;
  td_device *items[TD_MAX_DEVICES];
} td_devices;

// Call td_devices_fini even if this fails.
TD_MUST_USE td_code td_devices_init(td_devices *devices, const td_store_options *options,
                                    td_error *error);
void td_devices_fini(td_devices *devices);

// A name that leaves parts open means the first device that fits.
TD_MUST_USE td_code td_devices_find(const td_devices *devices, const char *name,
                                    td_device **out_device, td_error *error);

#endif
