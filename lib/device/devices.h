// The devices of one store. The set never changes once it is made.
#ifndef TD_DEVICE_DEVICES_H
#define TD_DEVICE_DEVICES_H

#include "device/cuda.h"
#include "device/device.h"
#include "device/folder.h"

enum {
  TD_MAX_CPU_DEVICES = 64,
  TD_MAX_GPUS = 32,
  TD_MAX_DEVICES = TD_MAX_CPU_DEVICES + 2 + TD_MAX_GPUS
};

typedef struct td_devices {
  td_device_context context;
  td_folder shm_folder;
  td_folder state_folder;
  td_cuda cuda;
  td_error why_no_gpu; // Empty if there is one.
  size_t count;
  td_device *items[TD_MAX_DEVICES]; // The CPUs first, in order.
  size_t cpu_count;
  td_device *shm; // These may be NULL.
  td_device *disk;
  // With a state folder, where a clean stop saves the bundles of each CPU. Peers cannot name these.
  td_device *saved[TD_MAX_CPU_DEVICES];
} td_devices;

// Call td_devices_fini even if this fails.
TD_MUST_USE td_code td_devices_init(td_devices *devices, const td_store_options *options,
                                    td_error *error);
void td_devices_fini(td_devices *devices);

// A name that leaves parts open means the first device that fits.
TD_MUST_USE td_code td_devices_find(const td_devices *devices, const char *name,
                                    td_device **out_device, td_error *error);

#endif
